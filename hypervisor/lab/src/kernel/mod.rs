// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chooses the kernel and the modules that go with it.

mod drivers;
pub mod installed;
mod module;
mod needs;
mod sources;
mod unpack;

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use fclab_image::{Cache, CustomKernel, Image, InstalledModules, Recipe, is_clean_tree};
use fclab_vmm::{KernelFormat, KernelImage};
use tracing::warn;

pub use self::module::ModuleFile;
pub use self::sources::{LoadedModule, ModuleSources};
use crate::{Arch, Engine, LabError, Result, VmOptions};

/// Marks the release of a kernel with our configuration.
const OUR_RELEASE: &str = "-fclab";

/// The bundled kernel, looked up when it is first needed and then kept. With a named source tree,
/// each look-up scans that tree.
pub struct Bundled<'a> {
    pub cache: &'a Cache,
    arch: Arch,
    image: OnceCell<Image>,
}

impl<'a> Bundled<'a> {
    pub fn new(cache: &'a Cache, arch: Arch) -> Self {
        Self { cache, arch, image: OnceCell::new() }
    }

    pub fn image(&self) -> Result<&Image> {
        if let Some(image) = self.image.get() {
            return Ok(image);
        }
        let image = self.cache.kernel(&Recipe { arch: self.arch, ..Recipe::default() })?;
        Ok(self.image.get_or_init(|| image))
    }
}

/// A guest's kernel, with all that is loaded into it.
pub struct GuestKernel {
    pub image: KernelImage,
    pub vmlinux: Option<PathBuf>,
    /// What the agent needs before it can reach the host.
    pub drivers: Vec<ModuleFile>,
    pub providers: Vec<ModuleFile>,
    /// The user's.
    pub modules: Vec<ModuleFile>,
    pub sources: ModuleSources,
    /// What modprobe finds, apart from the user's.
    pub installed: InstalledModules,
}

impl GuestKernel {
    /// Builds whatever is missing. `named` comes from [`UserKernel::named`].
    pub fn build(
        options: &VmOptions,
        named: Option<UserKernel>,
        bundled: &Bundled,
        engine: Engine,
    ) -> Result<Self> {
        let kernel =
            named.map_or_else(|| UserKernel::build(options, bundled, engine), |it| Ok(Some(it)))?;
        let drivers = kernel.as_ref().map_or(Ok(Vec::new()), |kernel| kernel.drivers(options))?;
        let headers = kernel.as_ref().and_then(UserKernel::headers);
        let mut sources =
            ModuleSources::new(options.arch, &options.modules, headers, &options.append);
        let (providers, modules) = modules(options, bundled, kernel.as_ref(), &sources)?;
        sources.loaded = modules.iter().map(ModuleFile::as_loaded).collect();
        let (installed, image) = match kernel {
            Some(kernel) => (kernel.installed(), kernel.image),
            None => {
                let bundled = bundled.image()?;
                (installed::of_image(bundled), KernelImage::open(&bundled.bzimage())?)
            }
        };
        let vmlinux = installed.vmlinux.clone();
        Ok(Self { image, vmlinux, drivers, providers, modules, sources, installed })
    }

    /// What is loaded once the agent has reached the host, in order.
    pub fn loaded(&self) -> impl Iterator<Item = &ModuleFile> {
        self.providers.iter().chain(&self.modules)
    }
}

/// A kernel that the user named, or had built.
pub struct UserKernel {
    pub image: KernelImage,
    pub file: PathBuf,
    tree: Option<PathBuf>,
    custom: Option<CustomKernel>,
}

impl UserKernel {
    /// The kernel that the options name, if it needs no build.
    pub fn named(options: &VmOptions, engine: Engine) -> Result<Option<Self>> {
        let Some(path) = options.kernel.as_deref().filter(|path| !is_clean_tree(path)) else {
            return Ok(None);
        };
        if !options.kconfig.is_empty() && path.exists() {
            return Err(LabError::AlreadyConfigured(path.into()));
        }
        if options.full_kernel && path.exists() {
            return Err(LabError::AlreadyBuilt(path.into()));
        }
        let kernel = Self::open(path)?;
        let is_arm64 = kernel.image.format() == KernelFormat::Arm64;
        let arch = if is_arm64 { Arch::Arm64 } else { Arch::X86_64 };
        match (engine, kernel.image.format()) {
            _ if arch != options.arch => Err(LabError::OtherArch { path: kernel.file, arch }),
            (Engine::Qemu, KernelFormat::Vmlinux { pvh: false }) => {
                Err(LabError::NoPvh(kernel.file))
            }
            _ => Ok(Some(kernel)),
        }
    }

    /// The kernel that the options want built, if `named` gave none.
    fn build(options: &VmOptions, bundled: &Bundled, engine: Engine) -> Result<Option<Self>> {
        let is_custom = options.kernel.is_some() || !options.kconfig.is_empty();
        if !is_custom && !options.full_kernel {
            return Ok(None);
        }
        // It is needed in any case, and once it is built the other can start from its objects.
        if engine == Engine::EmulatedKvm {
            bundled.image()?;
        }
        let recipe = Recipe { full: options.full_kernel, arch: options.arch, ..Recipe::default() };
        if !is_custom {
            return Self::open(&bundled.cache.kernel(&recipe)?.bzimage()).map(Some);
        }
        let tree = options.kernel.as_deref();
        let custom = bundled.cache.custom_kernel(&recipe, tree, &options.kconfig)?;
        let kernel = Self::open(&custom.image().bzimage())?;
        Ok(Some(Self { custom: Some(custom), ..kernel }))
    }

    fn open(path: &Path) -> Result<Self> {
        let tree = path.is_dir().then(|| path.to_owned());
        let file = match &tree {
            None => path.to_owned(),
            Some(tree) => (["arch/x86/boot/bzImage", "arch/arm64/boot/Image", "vmlinux"]
                .into_iter())
            .map(|name| tree.join(name))
            .find(|file| file.exists())
            .ok_or_else(|| LabError::UnbuiltTree(tree.clone()))?,
        };
        if path.join("drivers/fastcall").is_dir() {
            warn!(
                "{} was built by hand, so fclab boots it without rebuilding; run `make mrproper` there to let fclab build it",
                path.display()
            );
        }
        Ok(Self { image: KernelImage::open(&file)?, file, tree, custom: None })
    }

    /// The tree that it was built in, if that is known.
    fn tree(&self) -> Option<PathBuf> {
        let file = self.file.canonicalize().ok()?;
        let built_in = file.ancestors().take(5).find(|dir| dir.join("Module.symvers").exists());
        self.tree.clone().or(built_in.map(Into::into))
    }

    /// The file with its symbols and debug information, if there is one.
    pub fn vmlinux(&self) -> Option<PathBuf> {
        let file = match Image::holding(&self.file) {
            Some(image) => image.vmlinux(),
            None if matches!(self.image.format(), KernelFormat::Vmlinux { .. }) => {
                self.file.clone()
            }
            None => {
                self.tree().map_or(self.file.with_file_name("vmlinux"), |it| it.join("vmlinux"))
            }
        };
        file.canonicalize().ok()
    }

    fn installed(&self) -> InstalledModules {
        Image::holding(&self.file).map_or_else(
            || InstalledModules {
                release: self.image.release().unwrap_or_default().into(),
                own: self
                    .tree()
                    .or_else(|| self.modules_dir())
                    .and_then(|it| it.canonicalize().ok()),
                vmlinux: self.vmlinux(),
                added: Vec::new(),
            },
            |image| installed::of_image(&image),
        )
    }

    /// The image whose providers fit it.
    fn provider_image(&self, bundled: &Bundled) -> Result<Option<Image>> {
        if let Some(image) = Image::holding(&self.file) {
            return Ok(Some(image));
        }
        let Some(release) = self.image.release().filter(|text| text.contains(OUR_RELEASE)) else {
            return Ok(None);
        };
        let bundled = bundled.image()?;
        if bundled.release() != release {
            warn!("the bundled providers do not fit Linux {release}; leaving them out");
            return Ok(None);
        }
        Ok(Some(bundled.clone()))
    }
}

/// Refuses a bad `--module` before any build starts.
pub fn check_modules(options: &VmOptions) -> Result {
    let mut files = options.modules.iter().filter(|path| fs::read_dir(path).is_err());
    files.try_for_each(|path| match ModuleFile::read(path)?.arch {
        arch if arch == options.arch => Ok(()),
        arch => Err(LabError::OtherArch { path: path.clone(), arch }),
    })
}

/// The providers to load, and the user's modules. One of the user's replaces the provider of the same name.
fn modules(
    options: &VmOptions,
    bundled: &Bundled,
    kernel: Option<&UserKernel>,
    sources: &ModuleSources,
) -> Result<(Vec<ModuleFile>, Vec<ModuleFile>)> {
    let users = match kernel.and_then(|kernel| kernel.custom.as_ref()) {
        Some(custom) => sources.build_with(|folder| custom.module(folder))?,
        None => {
            sources.build(bundled.cache, kernel.and_then(|it| Image::holding(&it.file)).as_ref())?
        }
    };
    let image = match kernel {
        _ if !options.providers => None,
        Some(kernel) => kernel.provider_image(bundled)?,
        None => Some(bundled.image()?.clone()),
    };
    let providers = (image
        .iter()
        .flat_map(|it| it.providers().into_iter().zip(it.unstripped_providers())))
    .filter(|(provider, _)| users.iter().all(|user| user.file_name() != provider.file_name()))
    .filter(|(provider, _)| is_wanted(provider, options))
    .map(|(path, unstripped)| Ok(ModuleFile { unstripped, ..ModuleFile::read(&path)? }));
    let modules = users.iter().map(|path| ModuleFile::read(path));
    Ok((providers.collect::<Result<_>>()?, modules.collect::<Result<_>>()?))
}

/// Whether a bundled provider has anything to drive. Each one that is loaded slows the boot.
fn is_wanted(provider: &Path, options: &VmOptions) -> bool {
    if provider.ends_with("fastcall_verified.ko") {
        return options.verified.is_some();
    }
    let VmOptions { nets, disks, pmem, grants, .. } = options;
    let has_device = !(nets.is_empty() && disks.is_empty() && pmem.is_none() && grants.is_empty());
    has_device || !provider.ends_with("fastcall_devices.ko")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Disk;

    #[test]
    fn the_device_providers_come_only_with_a_device() {
        let wanted = |options: VmOptions| {
            ["devices", "examples"]
                .map(|name| is_wanted(format!("/a/fastcall_{name}.ko").as_ref(), &options))
        };
        assert_eq!(wanted(VmOptions::default()), [false, true]);
        let disks = vec![Disk::new("image")];
        assert_eq!(wanted(VmOptions { disks, ..Default::default() }), [true, true]);
    }
}
