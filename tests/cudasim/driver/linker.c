/* The linker. It takes one input, and gives a cubin that has its kernels' names and parameters and
 * runs on the current device's architecture. */
#include "sim.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct link {
    struct object object;
    struct image image;
    bool has_input;
    char *cubin;
    size_t size;
};

/* ---- Writing a cubin: the header, each kernel's names and parameters, then the sections. ---- */

static void write_params(FILE *out, const struct signature *kernel) {
    for (unsigned i = 0; i < kernel->count; i++) {
        uint32_t record[] = {12 << 16 | 0x17 << 8 | 4, 0, kernel->params[i].offset << 16 | i,
                             kernel->params[i].size << 18};
        fwrite(record, sizeof record, 1, out);
    }
}

static void write_symbols(FILE *out, const struct variable *first, Elf64_Shdr *section) {
    Elf64_Sym symbol = {.st_name = (uint32_t)ftell(out), .st_info = STT_OBJECT};
    for (const struct variable *variable = first; variable; variable = variable->next)
        fprintf(out, "%s%c", variable->name, 0);
    *section = (Elf64_Shdr){
        .sh_name = sizeof(Elf64_Ehdr), .sh_type = SHT_SYMTAB, .sh_offset = (size_t)ftell(out)};
    for (const struct variable *variable = first; variable; variable = variable->next) {
        symbol.st_size = variable->size;
        section->sh_size += fwrite(&symbol, 1, sizeof symbol, out);
        symbol.st_name += (uint32_t)strlen(variable->name) + 1;
    }
}

static void write_cubin(struct link *link) {
    size_t count = 2;
    for (const struct signature *kernel = link->image.kernels; kernel; kernel = kernel->next)
        count += 2;
    Elf64_Shdr *sections = allocate(count * sizeof *sections), *next = sections + 1;
    Elf64_Ehdr header = {.e_ident = ELFMAG,
                         .e_machine = EM_CUDA,
                         .e_flags = (unsigned)link->image.arch,
                         .e_shentsize = sizeof *sections,
                         .e_shnum = (uint16_t)count};
    FILE *out = open_memstream(&link->cubin, &link->size);
    if (!out)
        abort();
    fwrite(&header, sizeof header, 1, out);
    fputc(0, out); /* the name of section 0, which holds the names and spans the file */
    sections[0].sh_name = sizeof header;
    for (const struct signature *kernel = link->image.kernels; kernel; kernel = kernel->next) {
        next->sh_name = (uint32_t)ftell(out);
        fprintf(out, ".nv.info.%s%c", kernel->name, 0);
        next->sh_offset = (size_t)ftell(out);
        write_params(out, kernel);
        next->sh_size = (size_t)ftell(out) - next->sh_offset;
        next[1].sh_name = (uint32_t)ftell(out);
        fprintf(out, ".text.%s%c", kernel->name, 0);
        next += 2;
    }
    write_symbols(out, link->image.variables, next);
    header.e_shoff = (size_t)ftell(out);
    fwrite(sections, sizeof *sections, count, out);
    fclose(out);
    memcpy(link->cubin, &header, sizeof header);
    free(sections);
}

/* ---- The calls ---- */

CUresult cuLinkCreate(unsigned count, CUjit_option *keys, void **values, CUlinkState *out) {
    ENTER(cuLinkCreate, USES_CONTEXT);
    REQUIRE(out && (!count || (keys && values)));
    struct link *link = allocate(sizeof *link);
    add_object(&link->object, LINK, self.device);
    link->image = (struct image){.arch = self.device->model->arch,
                                 .driver_version = sim.config.driver_version,
                                 .no_jit = sim.config.no_jit};
    *out = (CUlinkState)link->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState handle, CUjitInputType type, void *data, size_t size,
                       const char *name, unsigned count, CUjit_option *keys, void **values) {
    (void)name;
    struct link *link;
    ENTER(cuLinkAddData, USES_CONTEXT);
    TRY(find_object(handle, LINK, &link));
    REQUIRE(data && size >= 4 && (!count || (keys && values)));
    if (link->has_input || link->cubin)
        return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "usage", "the simulator links one input");
    bool is_fatbin = memcmp(data, "\x50\xed\x55\xba", 4) == 0;
    REQUIRE(type == (is_fatbin ? CU_JIT_INPUT_FATBINARY : CU_JIT_INPUT_PTX));
    if (!is_fatbin && !memchr(data, 0, size))
        return REFUSE(CUDA_ERROR_INVALID_PTX, "module", "the PTX has no NUL within its size");
    TRY(read_image(&link->image, data));
    if (!link->image.compiled)
        return REFUSE(CUDA_ERROR_INVALID_IMAGE, "module", "the cubin is not relocatable");
    link->has_input = true;
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState handle, void **cubin, size_t *size) {
    struct link *link;
    ENTER(cuLinkComplete, USES_CONTEXT);
    TRY(find_object(handle, LINK, &link));
    REQUIRE(cubin && link->has_input && !link->cubin);
    write_cubin(link);
    *cubin = link->cubin;
    if (size)
        *size = link->size;
    return CUDA_SUCCESS;
}

/* The output is spoilt, so that a late use of it fails even without ASan. */
void destroy_link(struct object *object) {
    struct link *link = (struct link *)object;
    for (volatile char *byte = link->cubin; link->size > 0; link->size--)
        *byte++ = '?';
    free(link->cubin);
    free_image(&link->image);
    remove_object(object);
    free(link);
}

CUresult cuLinkDestroy(CUlinkState handle) {
    struct object *link;
    ENTER(cuLinkDestroy, NEEDS_INIT);
    TRY(find_object(handle, LINK, &link));
    destroy_link(link);
    return CUDA_SUCCESS;
}
