package main

import (
	"github.com/spf13/cobra"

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
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			return failed(a.print(versionReport{version.String()}, "roqctl "+version.String()+"\n"), nil)
		},
	}
}
