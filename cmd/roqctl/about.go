package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/internal/manpage"
	"github.com/roq-go/roq/internal/version"
)

// versionReport is the JSON of roqctl's version.
type versionReport struct {
	Version string `json:"version"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print roqctl's version; 'host list' shows those of the hosts",
		Example: "  roqctl version",
		RunE: func(*cobra.Command, []string) error {
			return failed(a.print(versionReport{version.String()}, "roqctl "+version.String()+"\n"), nil)
		},
	}
}

func (a *app) manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Hidden:  true,
		Short:   "Print the man page",
		Example: "  roqctl man | man -l -",
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(a.stdout, manpage.Render(cmd.Root(), "roqd"))
			return failed(outputError(err), nil)
		},
	}
}
