#include "policy/holdback.h"

#include "base/util.h"

#include <ctype.h>
#include <fnmatch.h>

/* Each is matched against every part of a path, in any case: the folder may fold case. */
static const char *const patterns[] = {
    /* All of a repository's data, since its config file can name programs as its hooks do. */
    "*.git",
    ".gitconfig",
    ".gitmodules",
    ".githooks",
    ".husky",
    ".pre-commit-config.yaml",
    ".hg",
    ".github",
    ".gitlab-ci.yml",
    /* Agents. */
    ".agents",
    ".aider*",
    ".claude",
    ".claude.json",
    ".clinerules",
    ".codex",
    ".continue",
    ".cursor",
    ".cursorrules",
    ".gemini",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".roo",
    ".windsurf",
    ".windsurfrules",
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "opencode.json",
    /* Editors. */
    ".devcontainer",
    ".idea",
    ".vscode",
    ".zed",
    /* Shells and logins. */
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".config",
    ".envrc",
    ".profile",
    ".ssh",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    /* Python loads these in place of the source that a person would read. */
    "__pycache__",
};

/* Every part of every file's path meets every pattern, and the first letter settles most. */
static bool matches(const char *pattern, const char *part)
{
    return (*pattern == '*' || tolower((uint8_t)*pattern) == tolower((uint8_t)*part)) &&
           fnmatch(pattern, part, FNM_CASEFOLD) == 0;
}

size_t holdback_prefix(const char *path)
{
    for (size_t start = 0; path[start];) {
        char part[NAME_MAX + 1];
        size_t len = strcspn(path + start, "/");

        snprintf(part, sizeof(part), "%.*s", (int)len, path + start);
        for (size_t i = 0; i < ARRAY_LEN(patterns); i++) {
            if (matches(patterns[i], part))
                return start + len;
        }
        start += len + (path[start + len] == '/');
    }
    return 0;
}
