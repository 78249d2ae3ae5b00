package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/internal/manpage"
)

func (a *app) manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Hidden:  true,
		Short:   "Print the man page",
		Example: "  roqctl man | man -l -",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(a.stdout, manpage.Render(cmd.Root(), "roqd"))
			return failed(outputError(err), nil)
		},
	}
}
