# Bash completion for kilnd. The options come from its --help; values complete as files.
_kilnd() {
    local current=${COMP_WORDS[COMP_CWORD]}
    if [[ $current == -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$("$1" --help | grep -o '^  --[a-z-]*')" -- "$current")
    fi
}
complete -o default -F _kilnd kilnd
