// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fastcall space as prevail sees it: arguments in a context, variables as maps, and no helpers.

use prevail::elf_loader::UnmarshalError;
use prevail::linux::spec_prototypes::HelperPrototype;
use prevail::platform::EbpfPlatform;
use prevail::spec::config::EbpfVerifierOptions;
use prevail::spec::ebpf_base::EbpfCtxDescriptor;
use prevail::spec::type_descriptors::{
    EbpfMapDescriptor, EbpfMapType, EbpfMapValueType, EbpfProgramType, ProgramInfo,
};

static ARGUMENTS: EbpfCtxDescriptor = EbpfCtxDescriptor { size: 32, data: -1, end: -1, meta: -1 };

#[derive(Default)]
pub struct Platform(Vec<EbpfMapDescriptor>);

pub fn program_info() -> ProgramInfo {
    let program_type = EbpfProgramType { ctx_descriptor: Some(&ARGUMENTS), ..Default::default() };
    ProgramInfo { program_type, ..Default::default() }
}

impl Platform {
    /// The descriptor of a map with one value, of `size` bytes.
    pub fn map(&mut self, size: u32) -> i32 {
        let original_fd = size.cast_signed();
        if self.get_map_descriptor(original_fd).is_none() {
            self.0.push(EbpfMapDescriptor { original_fd, value_size: size, ..Default::default() });
        }
        original_fd
    }
}

impl EbpfPlatform for Platform {
    fn get_program_type(&self, _: &str, _: &str) -> EbpfProgramType {
        program_info().program_type
    }

    fn get_helper_prototype(&self, _: i32) -> &HelperPrototype {
        unreachable!("no helper is usable")
    }

    fn is_helper_usable(&self, _: i32) -> bool {
        false
    }

    fn map_record_size(&self) -> usize {
        0
    }

    fn parse_maps_section(
        &mut self,
        _: &mut Vec<EbpfMapDescriptor>,
        _: &[u8],
        _: usize,
        _: usize,
        _: &EbpfVerifierOptions,
    ) {
    }

    fn resolve_inner_map_references(
        &self,
        _: &mut Vec<EbpfMapDescriptor>,
    ) -> Result<(), UnmarshalError> {
        Ok(())
    }

    fn get_map_descriptor(&self, fd: i32) -> Option<&EbpfMapDescriptor> {
        self.0.iter().find(|map| map.original_fd == fd)
    }

    fn get_map_type(&self, platform_specific_type: u32) -> EbpfMapType {
        let (name, value_type) = (String::new(), EbpfMapValueType::Any);
        EbpfMapType { platform_specific_type, name, is_array: true, value_type }
    }

    fn supported_conformance_groups(&self) -> u32 {
        u32::MAX
    }
}
