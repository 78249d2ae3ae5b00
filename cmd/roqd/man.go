package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/internal/manpage"
)

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the man page, in roff",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manpage.Render(cmd.Root(), "roqctl"))
			return err
		},
	}
}
