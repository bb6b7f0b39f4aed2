# SPDX-License-Identifier: MIT OR Apache-2.0
#
# A tiny stand-in for Kbuild, with the same targets and outputs. Each piece of work adds a line
# to the file $(lab)/work. Compiling stops half-way for as long as $(lab)/hold exists.
VERSION = 6
PATCHLEVEL = 12

src := $(CURDIR)
O ?= $(src)
objects := $(patsubst $(src)/kernel/%.c,$(O)/%.o,$(sort $(wildcard $(src)/kernel/*.c)))

.PHONY: allnoconfig bzImage modules mrproper scripts_gdb FORCE

allnoconfig:
	@test ! -e .config || { echo 'The source tree is not clean' >&2; false; }
	@echo configure >>$(lab)/work
	@grep -v UNKNOWN $(KCONFIG_ALLCONFIG) >$(O)/.config

mrproper:
	@rm -f .config

scripts_gdb:
	@mkdir -p $(O)/scripts/gdb/linux && touch $(O)/scripts/gdb/linux/constants.py

bzImage: $(objects)
	@mkdir -p $(O)/arch/x86/boot $(O)/include/config
	@cat $(objects) >$(O)/arch/x86/boot/bzImage
	@echo 'int kernel;' | gcc -g -c -x c -o $(O)/vmlinux -
	@echo 6.12.0 >$(O)/include/config/kernel.release
	@env >$(lab)/environment

$(O)/%.o: $(src)/kernel/%.c
	@echo compile $* >>$(lab)/work
	@! grep -Hn error $< >&2
	@printf partial >$@
	@while test -e $(lab)/hold; do echo $$$$ >$(lab)/held; sleep 0.05; done
	@printf 'savedcmd_$*.o := cat\nsource_$*.o := $<\n' >$(O)/.$*.o.cmd
	@cat $< >$@

# As in Kbuild, a target without its record is rebuilt.
$(foreach it,$(objects),$(if $(wildcard $(O)/.$(notdir $(it)).cmd),,$(eval $(it): FORCE)))

ifdef M
-include $(wildcard $(M)/.*.o.cmd)
include $(M)/Kbuild
modules: $(addprefix $(M)/,$(obj-m:.o=.ko))
	@for object in $(obj-m); do echo $(M)/$$object; done >$(M)/modules.order

$(M)/%.ko: $(M)/%.c
	@echo module $* >>$(lab)/work
	@gcc -g -c $(CFLAGS) -I$(lab)/tree/include -MMD -MF $(M)/.$*.o.cmd -o $@ $<
	@echo 'MODULE_INFO(depends, "$(needs-$*)");' >$(M)/$*.mod.c
else
modules:
	@cat $(src)/Makefile >$(O)/Makefile && touch $(O)/Module.symvers
	@ln -sfn $(src) $(O)/source
endif
