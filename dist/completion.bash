# shellcheck shell=bash
# Completion for pvnfs and pvnfsd. It learns commands and options from their --help.

_pvnfs_options() { grep -oE -- '--[a-z][a-z0-9-]*' <<<"$1"; }

_pvnfs_shares() {
    local i control=()
    for ((i = 2; i + 1 < ${#COMP_WORDS[@]}; i++)); do
        [[ ${COMP_WORDS[i]} != --control ]] || control=(--control "${COMP_WORDS[i + 1]}")
    done
    timeout 2 "$1" share list "${control[@]}" | cut -d' ' -f1
}

_pvnfs_words() {
    local program=$1 current=$2 previous=$3 command=${COMP_WORDS[1]} help verbs

    if [[ $program == *pvnfsd ]]; then
        [[ $current != -* ]] || _pvnfs_options "$("$program" --help)"
        return
    fi
    if ((COMP_CWORD == 1)); then
        "$program" --help | sed -nE 's/^  ([a-z-]+) .*/\1/p'
        echo --help --version
        return
    fi
    [[ $command =~ ^[a-z]+$ ]] || return
    help=$("$program" "$command" --help)
    verbs=$(sed -nE "s/^(Usage:| +) pvnfs $command ([a-z][a-z|-]*).*/\2/p" <<<"$help" | tr '|' ' ')
    if [[ $current == -* ]]; then
        _pvnfs_options "$help"
        case "$command ${COMP_WORDS[2]}" in
        'run '* | 'mount '* | 'share add') _pvnfs_options "$("${program}d" --help)" ;;
        esac
    elif ((COMP_CWORD == 2)) && [[ $verbs ]]; then
        echo "$verbs"
    elif [[ $command == share && $previous =~ ^(remove|show|kernel)$ ]] ||
        grep -qE "pvnfs ($command )?([a-z-]+\|)*${previous//[^a-z]/_}(\|[a-z-]+)* \[?(SHARE|TARGET)" <<<"$help"; then
        _pvnfs_shares "$program"
    fi
}

_pvnfs() {
    local word
    COMPREPLY=()
    while read -r word; do
        [[ ! $word || $word != "$2"* ]] || COMPREPLY+=("$word")
    done < <(_pvnfs_words "$@" 2>/dev/null | tr ' ' '\n' | sort -u)
}

complete -o default -F _pvnfs pvnfs pvnfsd
