# Completes from cloche's own help, and otherwise with files.

function __cloche_options
    set -l words (commandline -opc)
    set -l command $words[2]
    string match -qr '^template (build|import)$' -- "$words[2] $words[3]"; and set -a command $words[3]
    cloche $command --help 2>/dev/null | string replace -rf '^  (--[a-z-]+) .*' '$1'
end

complete -c cloche -f -n __fish_is_first_arg -a "(cloche --help | string replace -rf '^  (?!cloche )([a-z]+) +(.*)' '\$1'\t'\$2')"
complete -c cloche -n 'not __fish_is_first_arg; and string match -q -- "-*" (commandline -ct)' -a '(__cloche_options)'
complete -c cloche -l isolation -x -a 'auto microvm gvisor container'
