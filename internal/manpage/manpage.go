// Package manpage writes a program's man page from its cobra commands.
package manpage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/version"
)

// Render returns one page of roff with all commands, which refers to the program seeAlso. The page
// has no date, so that packages are reproducible.
func Render(root *cobra.Command, seeAlso string) string {
	return ".TH " + strings.ToUpper(root.Name()) + ` 1 "" "RoQ ` + roff(version.String()) + `" "RoQ Manual"` + "\n.nh\n.ad l\n" +
		".SH NAME\n" + root.Name() + " \\- " + roff(root.Short) + "\n" +
		".SH SYNOPSIS\n.B " + root.Name() + "\n[flags] [COMMAND]\n" +
		".SH DESCRIPTION\n" + paragraphs(root.Long) +
		".SH OPTIONS\n" + options(root.LocalFlags()) +
		".SH COMMANDS\n" + commands(root) +
		".SH EXAMPLES\n" + example(root.Example) +
		".SH EXIT STATUS\n0 when done, 1 after a failure, 2 for bad arguments, flags or settings.\n" +
		".SH SEE ALSO\n.BR " + seeAlso + " (1)\n"
}

func commands(cmd *cobra.Command) string {
	if !cmd.HasSubCommands() {
		return ".SS " + roff(cmd.UseLine()) + "\n" + paragraphs(cmp.Or(cmd.Long, cmd.Short+".")) +
			options(cmd.LocalFlags()) + example(cmd.Example)
	}
	var page strings.Builder
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			page.WriteString(commands(child))
		}
	}
	return page.String()
}

func options(flags *pflag.FlagSet) string {
	var page strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "0", "false"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		page.WriteString(".TP\n.B " + roff(name) + "\n" + roff(usage) + "\n")
	})
	return page.String()
}

func paragraphs(text string) string {
	return strings.ReplaceAll(roff(strings.TrimSpace(text)), "\n\n", "\n.PP\n") + "\n"
}

func example(text string) string {
	if text == "" {
		return ""
	}
	return ".PP\n.EX\n" + roff(text) + "\n.EE\n"
}

// roff keeps text from being read as requests, and keeps its quotes and dashes fit to paste.
func roff(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "\n.", "\n\\&.").Replace(text)
}
