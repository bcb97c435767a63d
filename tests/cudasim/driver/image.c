/* Like a driver, this is given no length, and trusts the offsets in a binary image. */
#include "image.h"

#include <ctype.h>
#include <elf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((format(printf, 3, 4))) static CUresult reject(struct image *image, CUresult result,
                                                             const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(image->error, sizeof image->error, format, arguments);
    va_end(arguments);
    return result;
}

static struct signature *add_kernel(struct image *image, const char *name, size_t length) {
    struct signature *kernel = calloc(1, sizeof *kernel + length + 1);
    if (!kernel)
        abort();
    kernel->name = memcpy(kernel + 1, name, length);
    kernel->next = image->kernels;
    image->kernels = kernel;
    return kernel;
}

static void add_variable(struct image *image, const char *name, size_t length, size_t size) {
    struct variable *variable = calloc(1, sizeof *variable + length + 1);
    if (!variable)
        abort();
    memcpy(variable->name, name, length);
    variable->size = size;
    variable->next = image->variables;
    image->variables = variable;
}

static bool set_param(struct signature *kernel, unsigned index, size_t offset, size_t size) {
    if (index >= MAX_PARAMS || size > MAX_PARAM_BYTES || offset + size > MAX_PARAM_BYTES)
        return false;
    kernel->params[index].offset = (unsigned)offset;
    kernel->params[index].size = (unsigned)size;
    if (index >= kernel->count) {
        kernel->count = index + 1;
        kernel->bytes = (unsigned)(offset + size);
    }
    return true;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* ---- PTX. Only its outline is checked; ptxas checks the rest when the kernels are built. ---- */

/* Skips spaces and comments. */
static const char *skip(const char *at) {
    for (;;) {
        const char *end;
        if (isspace((unsigned char)*at))
            at++;
        else if (starts_with(at, "//"))
            at += strcspn(at, "\n");
        else if (starts_with(at, "/*") && (end = strstr(at + 2, "*/")))
            at = end + 2;
        else
            return at;
    }
}

static size_t word_length(const char *at) {
    size_t length = 0;
    while (isalnum((unsigned char)at[length]) || (at[length] && strchr("_$%.@!", at[length])))
        length++;
    return length;
}

static const char *next_word(const char *at) {
    return skip(at + word_length(at));
}

static bool is_word(const char *at, const char *word) {
    return word_length(at) == strlen(word) && starts_with(at, word);
}

/* Reads one ".param .align 8 .b8 name[16]", and returns the end, or NULL. */
static const char *read_param(struct signature *kernel, const char *at) {
    size_t size = 0, alignment = 0;
    bool is_pointer = false; /* then .align describes its target */
    if (!is_word(at, ".param"))
        return NULL;
    for (at = next_word(at); *at == '.'; at = next_word(at)) {
        is_pointer |= starts_with(at, ".ptr");
        if (is_word(at, ".align")) {
            at = next_word(at);
            alignment = is_pointer ? alignment : strtoul(at, NULL, 10);
        } else if (isalpha((unsigned char)at[1]) && isdigit((unsigned char)at[2])) {
            size = strtoul(at + 2, NULL, 10) / 8;
        }
    }
    if (size == 0)
        return NULL;
    alignment = alignment ? alignment : size;
    at = next_word(at);
    if (*at == '[') {
        size *= strtoul(at + 1, NULL, 10);
        at += strcspn(at, ",)");
    }
    size_t offset = (kernel->bytes + alignment - 1) / alignment * alignment;
    return set_param(kernel, kernel->count, offset, size) ? at : NULL;
}

static bool read_entry(struct image *image, const char **cursor) {
    const char *at = next_word(*cursor);
    struct signature *kernel = add_kernel(image, at, word_length(at));
    at = next_word(at);
    if (*at == '(') {
        for (at = skip(at + 1); *at != ')'; at = skip(at + (*at == ',')))
            if (!(at = read_param(kernel, at)))
                return false;
    }
    *cursor = at;
    return true;
}

/* Reads one ".global .align 4 .b8 name[16]", and leaves the cursor after its first word. */
static void read_variable(struct image *image, const char **cursor) {
    size_t size = 0;
    const char *at = *cursor = next_word(*cursor);
    for (; *at == '.' || isdigit((unsigned char)*at); at = next_word(at))
        if (*at == '.' && isalpha((unsigned char)at[1]) && isdigit((unsigned char)at[2]))
            size = strtoul(at + 2, NULL, 10) / 8;
    if (*next_word(at) == '[')
        size *= strtoul(next_word(at) + 1, NULL, 10);
    if (size)
        add_variable(image, at, word_length(at), size);
}

static bool is_opcode(const char *at) {
    static const char *const without_suffix[] = {"ret", "exit", "trap", "bra", "call", "brkpt"};
    for (size_t i = 0; i < COUNT_OF(without_suffix); i++)
        if (is_word(at, without_suffix[i]))
            return true;
    return memchr(at, '.', word_length(at)) != NULL;
}

/* Moves from an opening brace to after its partner, or to the first mistake. */
static bool read_body(const char **cursor) {
    int depth = 0;
    do {
        const char *at = *cursor = skip(*cursor);
        if (*at == '{' || *at == '}') {
            depth += *at == '{' ? 1 : -1;
            at++;
        } else if (is_word(at, ".loc")) {
            at += strcspn(at, "\n");
        } else if (*at == '@') {
            at = next_word(at);
        } else if (*next_word(at) == ':' && next_word(at)[1] != ':') {
            at = next_word(at) + 1;
        } else if (is_opcode(at) && strchr(at, ';')) {
            at = strchr(at, ';') + 1;
        } else {
            return false;
        }
        *cursor = at;
    } while (depth > 0);
    return true;
}

static bool read_definitions(struct image *image, const char **cursor) {
    for (*cursor = skip(*cursor); **cursor; *cursor = skip(*cursor)) {
        const char *at = *cursor;
        if (is_word(at, ".entry")) {
            if (!read_entry(image, cursor))
                return false;
        } else if (is_word(at, ".global") || is_word(at, ".const")) {
            read_variable(image, cursor);
        } else if (*at == '{') {
            if (!read_body(cursor))
                return false;
        } else if (*at == '=') {
            *cursor += strcspn(at, ";");
        } else if (is_word(at, ".file")) {
            *cursor += strcspn(at, "\n");
        } else if (is_word(at, ".section") && strchr(at, '}')) {
            *cursor = strchr(at, '}') + 1;
        } else if (*at == '.' || (word_length(at) && !isdigit((unsigned char)*at))) {
            /* A directive and the name after it. A name must lead somewhere. */
            if (*at != '.' && !*next_word(at))
                return false;
            *cursor += word_length(at);
        } else if (isdigit((unsigned char)*at) || strchr("()[],;", *at)) {
            ++*cursor;
        } else {
            return false;
        }
    }
    return true;
}

static CUresult reject_syntax(struct image *image, const char *text, const char *at) {
    int line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return reject(image, CUDA_ERROR_INVALID_PTX,
                  "ptxas application ptx input, line %d; error   : Syntax error near '%.*s'", line,
                  (int)word_length(at), at);
}

static CUresult read_ptx(struct image *image, const char *text) {
    if (image->no_jit)
        return reject(image, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "error   : There is no JIT");
    const char *at = skip(text);
    if (!is_word(at, ".version"))
        return reject_syntax(image, text, at);
    at = next_word(at);
    char *dot;
    unsigned long major = strtoul(at, &dot, 10);
    unsigned long minor = *dot == '.' ? strtoul(dot + 1, NULL, 10) : 0;
    /* PTX 9.0 came with CUDA 13.0, 8.4 with 12.4, and so on. */
    if ((major + 4) * 1000 + minor * 10 > (unsigned long)image->driver_version)
        return reject(image, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                      "ptxas fatal   : Unsupported .version %lu.%lu", major, minor);
    at = next_word(at);
    if (!is_word(at, ".target") || !starts_with(next_word(at), "sm_"))
        return reject_syntax(image, text, at);
    at = next_word(at);
    long target = strtol(at + strlen("sm_"), NULL, 10);
    if (target > image->arch)
        return reject(image, CUDA_ERROR_INVALID_PTX,
                      "ptxas fatal   : .target sm_%ld is newer than sm_%d", target, image->arch);
    at = next_word(at);
    image->compiled = true;
    return read_definitions(image, &at) ? CUDA_SUCCESS : reject_syntax(image, text, at);
}

/* ---- Cubins ---- */

static uint64_t number_at(const char *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static bool cubin_runs_on(int cubin, int device) {
    return cubin / 10 == device / 10 && cubin <= device;
}

/* A record is a format, a tag and two more bytes, which in the long format are a payload's size. */
static bool read_kernel_info(struct signature *kernel, const char *at, const char *end) {
    enum { LONG_FORMAT = 4, PARAM_TAG = 0x17 };
    for (; at + 4 <= end; at += 4 + (at[0] == LONG_FORMAT ? number_at(at + 2, 2) : 0))
        if (at[0] == LONG_FORMAT && at[1] == PARAM_TAG &&
            !set_param(kernel, (unsigned)number_at(at + 8, 2), number_at(at + 10, 2),
                       number_at(at + 12, 4) >> 18))
            return false;
    return true;
}

static Elf64_Shdr section_at(const char *data, const Elf64_Ehdr *header, size_t index) {
    Elf64_Shdr section;
    memcpy(&section, data + header->e_shoff + index * sizeof section, sizeof section);
    return section;
}

static void read_symbols(struct image *image, const char *data, Elf64_Shdr table,
                         const char *names) {
    Elf64_Sym symbol;
    for (size_t at = 0; at + sizeof symbol <= table.sh_size; at += sizeof symbol) {
        memcpy(&symbol, data + table.sh_offset + at, sizeof symbol);
        const char *name = names + symbol.st_name;
        if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size)
            add_variable(image, name, strlen(name), symbol.st_size);
    }
}

static CUresult read_cubin(struct image *image, const char *data) {
    Elf64_Ehdr header;
    memcpy(&header, data, sizeof header);
    if (header.e_machine != EM_CUDA || header.e_shstrndx >= header.e_shnum)
        return reject(image, CUDA_ERROR_INVALID_IMAGE, "error   : Not a cubin");
    int arch = (int)(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
    if (!cubin_runs_on(arch, image->arch))
        return reject(image, CUDA_ERROR_NO_BINARY_FOR_GPU, "error   : The cubin is for sm_%d",
                      arch);
    const char *names = data + section_at(data, &header, header.e_shstrndx).sh_offset;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section = section_at(data, &header, i);
        const char *name = names + section.sh_name, *info = data + section.sh_offset;
        if (section.sh_type == SHT_SYMTAB)
            read_symbols(image, data, section,
                         data + section_at(data, &header, section.sh_link).sh_offset);
        if (!starts_with(name, ".nv.info."))
            continue;
        name += strlen(".nv.info.");
        if (!read_kernel_info(add_kernel(image, name, strlen(name)), info, info + section.sh_size))
            return reject(image, CUDA_ERROR_INVALID_IMAGE, "error   : Too many parameters");
    }
    return CUDA_SUCCESS;
}

/* ---- Fatbins: a header, then entries that each have a header and a payload. ---- */

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t payload_size;
    uint32_t compressed_size, unused[2], arch;
};

static CUresult read_fatbin(struct image *image, const char *data) {
    enum { PTX = 1, CUBIN = 2 };
    const char *at = data + number_at(data + 6, 2), *end = at + number_at(data + 8, 8);
    const char *ptx = NULL;
    for (struct fatbin_entry entry; at < end; at += entry.header_size + entry.payload_size) {
        memcpy(&entry, at, sizeof entry);
        if (entry.header_size < sizeof entry || entry.compressed_size)
            return reject(image, CUDA_ERROR_INVALID_IMAGE,
                          "error   : The fatbin is damaged, or was not built with --no-compress");
        if (entry.kind == CUBIN && cubin_runs_on((int)entry.arch, image->arch))
            return read_cubin(image, at + entry.header_size);
        if (entry.kind == PTX && (int)entry.arch <= image->arch)
            ptx = at + entry.header_size;
    }
    if (ptx)
        return read_ptx(image, ptx);
    return reject(image, CUDA_ERROR_NO_BINARY_FOR_GPU, "error   : No code for sm_%d", image->arch);
}

CUresult read_image(struct image *image, const void *data) {
    CUresult result;
    if (starts_with(data, ELFMAG))
        result = read_cubin(image, data);
    else if (starts_with(data, "\x50\xed\x55\xba"))
        result = read_fatbin(image, data);
    else
        result = read_ptx(image, data);
    if (result)
        free_image(image);
    return result;
}

const struct signature *find_signature(const struct image *image, const char *name) {
    const struct signature *kernel = image->kernels;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    return kernel;
}

void free_image(struct image *image) {
    while (image->kernels) {
        struct signature *kernel = image->kernels;
        image->kernels = kernel->next;
        free(kernel);
    }
    while (image->variables) {
        struct variable *variable = image->variables;
        image->variables = variable->next;
        free(variable);
    }
}

CUresult describe_param(const struct signature *kernel, size_t index, size_t *offset,
                        size_t *size) {
    if (!offset || index >= kernel->count)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = kernel->params[index].offset;
    if (size)
        *size = kernel->params[index].size;
    return CUDA_SUCCESS;
}
