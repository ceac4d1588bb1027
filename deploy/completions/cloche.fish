# Completes from cloche's own help, and otherwise with files.

# A row in a list of commands has a name, two spaces or more, and a sentence.
function __cloche_commands
    cloche $argv --help 2>/dev/null | string replace -rf '^  ([a-z]+)  +([A-Z].*)' '$1'\t'$2'
end

function __cloche_options
    set -l words (commandline -opc)
    set -l command $words[2]
    contains -- "$words[3]" (__cloche_commands $command | string replace -r '\t.*' ''); and set -a command $words[3]
    cloche $command --help 2>/dev/null | string replace -rf '^  (--[a-z-]+) .*' '$1'
end

complete -c cloche -f -n __fish_is_first_arg -a '(__cloche_commands)'
complete -c cloche -n 'test (count (commandline -opc)) -eq 2' -a '(__cloche_commands (commandline -opc)[2])'
complete -c cloche -n 'not __fish_is_first_arg; and string match -q -- "-*" (commandline -ct)' -a '(__cloche_options)'
complete -c cloche -l isolation -x -a 'auto microvm gvisor container'
