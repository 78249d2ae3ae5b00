package main

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/version"
)

func (a *app) manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Hidden:  true,
		Short:   "Print the man page",
		Example: "  roqctl man | man -l -",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(a.stdout, manPage(cmd.Root()))
			return failed(outputError(err), nil)
		},
	}
}

// manPage has all commands in one page of roff. It has no date, so that packages are reproducible.
func manPage(root *cobra.Command) string {
	return `.TH ROQCTL 1 "" "RoQ ` + roff(version.String()) + `" "RoQ Manual"` + "\n.nh\n.ad l\n" +
		".SH NAME\nroqctl \\- " + roff(root.Short) + "\n" +
		".SH SYNOPSIS\n.B roqctl\n" + roff("[--gcm LIST] [--json] COMMAND") + "\n" +
		".SH DESCRIPTION\n" + manParagraphs(root.Long) +
		".SH OPTIONS\n" + manFlags(root.PersistentFlags()) +
		".SH COMMANDS\n" + manCommands(root) +
		".SH EXAMPLES\n" + manExample(root.Example) +
		".SH SEE ALSO\n.BR roqd (1)\n"
}

func manCommands(cmd *cobra.Command) string {
	if !cmd.HasSubCommands() {
		return ".SS " + roff(cmd.UseLine()) + "\n" + manParagraphs(cmp.Or(cmd.Long, cmd.Short+".")) +
			manFlags(cmd.LocalFlags()) + manExample(cmd.Example)
	}
	var page strings.Builder
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			page.WriteString(manCommands(child))
		}
	}
	return page.String()
}

func manFlags(flags *pflag.FlagSet) string {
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

func manParagraphs(text string) string {
	return strings.ReplaceAll(roff(strings.TrimSpace(text)), "\n\n", "\n.PP\n") + "\n"
}

func manExample(text string) string {
	if text == "" {
		return ""
	}
	return ".PP\n.EX\n" + roff(text) + "\n.EE\n"
}

// roff keeps text from being read as requests, and keeps its quotes and dashes fit to paste.
func roff(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "\n.", "\n\\&.").Replace(text)
}
