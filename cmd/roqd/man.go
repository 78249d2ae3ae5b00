package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/version"
)

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the man page, in roff",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manPage(cmd.Root()))
			return err
		},
	}
}

func manPage(root *cobra.Command) string {
	roff := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n\n", "\n.PP\n").Replace
	var page strings.Builder
	fmt.Fprintf(&page, ".TH ROQD 1 \"\" \"RoQ %s\" \"RoQ Manual\"\n", roff(version.String()))
	fmt.Fprintf(&page, ".SH NAME\nroqd \\- %s\n", roff(root.Short))
	page.WriteString(".SH SYNOPSIS\n.B roqd\n.RI [ flags ]\n.br\n.B roqd completion\n.I shell\n")
	fmt.Fprintf(&page, ".SH DESCRIPTION\n%s\n.SH OPTIONS\n", roff(root.Long))
	root.Flags().VisitAll(func(flag *pflag.Flag) {
		placeholder, usage := pflag.UnquoteUsage(flag)
		if placeholder != "" && flag.DefValue != "" {
			usage += " (default: " + flag.DefValue + ")"
		}
		fmt.Fprintf(&page, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff("--"+flag.Name), roff(placeholder), roff(usage))
	})
	fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(root.Example))
	page.WriteString(".SH EXIT STATUS\n0 when done, 1 after a failure, 2 for bad flags or settings.\n.SH SEE ALSO\n.BR roqctl (1)\n")
	return page.String()
}
