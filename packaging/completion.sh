# Bash completion for pontoon. The build appends the table of commands and their flags.
# shellcheck shell=bash disable=SC2154

# Prints the flags of the command $1, or of every command in the group $1.
_pontoon_flags() {
    local name
    echo "$_pontoon_common_flags"
    for name in "${!_pontoon_commands[@]}"; do
        [[ "$name " != "$1"* ]] || echo "${_pontoon_commands[$name]}"
    done
}

# With no reply, bash offers file names.
_pontoon() {
    local current=${COMP_WORDS[COMP_CWORD]} words='' word name i offers=''
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == -- ]]; then
            return
        elif [[ $word == -* ]]; then
            [[ $(_pontoon_flags "$words") == *" $word="* ]] || continue
            # Bash makes a word of "=". The value follows.
            [[ ${COMP_WORDS[i + 1]} != = ]] || ((++i))
            ((++i < COMP_CWORD)) || return 0
        elif [[ -z $words && $word == help ]]; then
            continue
        elif [[ -z $words || -z ${_pontoon_commands[${words% }]+set} ]]; then
            words+="$word "
        fi
    done
    if [[ $current == -* ]]; then
        offers=$_pontoon_common_flags
        [[ -z $words ]] || offers+=${_pontoon_commands[${words% }]-}
    else
        for name in "${!_pontoon_commands[@]}"; do
            [[ $name == "$words"* ]] || continue
            name=${name#"$words"}
            offers+=" ${name%% *}"
        done
    fi
    mapfile -t COMPREPLY < <(compgen -W "${offers//=/}" -- "$current" | sort -u)
}

complete -o default -F _pontoon pontoon
