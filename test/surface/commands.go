package surface

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Commands describes cmd and all below it: their arguments, aliases and flags.
func Commands(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path + strings.TrimPrefix(cmd.Use, cmd.Name())}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" alias "+alias)
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s default %q", path, flag.Name, flag.Value.Type(), flag.DefValue))
		if flag.Shorthand != "" { // a line of its own, since gaining one is no break
			lines = append(lines, fmt.Sprintf("%s --%s short -%s", path, flag.Name, flag.Shorthand))
		}
	})
	for _, child := range cmd.Commands() {
		lines = append(lines, Commands(child)...)
	}
	return lines
}
