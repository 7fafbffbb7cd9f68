/* Pastes the runtime's headers into units, and adds the units that define what they declare. */
#include "core/emit/runtime_files.h"

#include <string.h>

typedef LIST(const RuntimeFile *) FileList;

static const RuntimeFile *find_file(const char *path, size_t length) {
    for (const RuntimeFile *file = runtime_files; file->path; file++)
        if (strlen(file->path) == length && !memcmp(file->path, path, length))
            return file;
    return NULL;
}

static const RuntimeFile *included_by(const char *line) {
    static const char directive[] = "#include ";
    if (strncmp(line, directive, sizeof directive - 1) != 0)
        return NULL;
    const char *path = line + sizeof directive;
    return find_file(path, strcspn(path, "\">\n"));
}

static bool contains(FileList files, const RuntimeFile *file) {
    EACH (each, files)
        if (*each == file)
            return true;
    return false;
}

typedef struct {
    Text text;
    FileList included;
    FileList settled; /* Guarded headers that were included under no condition. */
} Paster;

static void paste(Paster *paster, const char *source, bool is_conditional) {
    Arena *arena = paster->text.arena;
    const char *guard = strstr(source, "#ifndef KILN_");
    int conditions = 0;
    for (const char *line = source; *line;) {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        if (!strncmp(line, "#if", 3) && line != guard)
            conditions++;
        else if (!strncmp(line, "#endif", 6))
            conditions--;

        const RuntimeFile *file = included_by(line);
        if (!file) {
            text_append(&paster->text, line, length);
        } else if (!contains(paster->settled, file)) {
            PUSH(arena, paster->included, file);
            if (!is_conditional && conditions <= 0 && strstr(file->text, "#ifndef KILN_"))
                PUSH(arena, paster->settled, file);
            paste(paster, file->text, is_conditional || conditions > 0);
        }
        line += length;
    }
}

static void add_file(Arena *arena, Compilation *compilation, const RuntimeFile *file);

static void add_unit(Arena *arena, Compilation *compilation, const char *name, const char *source,
                     bool is_shared) {
    Paster paster = {.text.arena = arena};
    paste(&paster, source, false);
    PUSH(arena, compilation->units, {name, paster.text.data, paster.text.length, is_shared});
    EACH (header, paster.included) {
        char *path = arena_format(arena, "%s", (*header)->path);
        path[strlen(path) - 1] = 'c';
        const RuntimeFile *partner = find_file(path, strlen(path));
        if (partner && partner != *header)
            add_file(arena, compilation, partner);
    }
}

static void add_file(Arena *arena, Compilation *compilation, const RuntimeFile *file) {
    char *name = arena_format(arena, "%s", file->path + strlen("core/runtime/"));
    name[strlen(name) - strlen(".c")] = '\0';
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    EACH (unit, compilation->units)
        if (!strcmp(unit->name, name))
            return;
    add_unit(arena, compilation, name, file->text, true);
}

void add_generated_unit(Arena *arena, Compilation *compilation, const char *name,
                        const char *source) {
    add_unit(arena, compilation, name, source, false);
}

void add_runtime_unit(Arena *arena, Compilation *compilation, const char *name) {
    const char *ending = arena_format(arena, "/%s.c", name);
    for (const RuntimeFile *file = runtime_files; file->path; file++) {
        if (!strcmp(strrchr(file->path, '/'), ending)) {
            add_file(arena, compilation, file);
            return;
        }
    }
    arena_fail(arena, KILN_ERROR_INTERNAL, "the runtime has no %s.c", name);
}
