package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/client/definitions"
)

func (a *app) dumpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dump",
		Short: "Print the queues, groups, scaling rules and users' rights, as TOML for 'roqctl apply'",
		Long: `Print the queues, groups, scaling rules and users' rights, as TOML for 'roqctl apply'.

It states every setting, also one that is off or has its default, so that 'roqctl apply --dry-run' finds a later
change to it. The same definitions always give the same text. It holds no secret, no message and no shared value.`,
		Example: "  roqctl dump > roq.toml\n  roqctl dump --gcm 10.0.0.1 | roqctl apply - --gcm 10.0.1.1",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			file, notes, err := definitions.Dump(ctx, c)
			if err != nil {
				return err
			}
			a.noteAll(notes)
			return a.print(file, file.String())
		}),
	}
}

func (a *app) noteAll(notes []string) {
	for _, note := range notes {
		a.notef("note: %s", note)
	}
}

// applyReport is the JSON of apply.
type applyReport struct {
	DryRun bool `json:"dry_run"`
	definitions.Plan
	// Credentials has the file of each user that was added.
	Credentials map[string]string `json:"credentials,omitempty"`
}

func (a *app) applyCommand() *cobra.Command {
	var (
		dryRun bool
		out    string
	)
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Create and change queues, groups, scaling rules and users' rights, to match a TOML file",
		Long: `Create and change queues, groups, scaling rules and users' rights, to match a TOML file. - is stdin.

The keys are the flags of 'queue create', 'scale set', 'group create' and 'user add':

  [queue.orders]
  durable = true
  max-age = "30d"

  [queue.orders.scale]
  max-producers = 100

  [queue.orders.group.mail]
  backoff = "1s..1h"

  [user.shop]
  publish = ["orders"]

It checks the whole file first. What the file leaves out, a section or a key, stays as it is, so nothing
is ever removed. If a lower limit would delete stored messages, it says how many, and asks first.`,
		Example: `  roqctl apply roq.toml --dry-run
  roqctl apply roq.toml
  roqctl apply roq.toml --out secrets`,
		ValidArgsFunction: completePath,
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.readDefinitions(cmd.Context(), args[0])
			if err != nil {
				return failed(err, nil)
			}
			return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
				plan, err := file.Plan(ctx, c)
				if err != nil {
					return fmt.Errorf("%w\nNothing was changed", err)
				}
				a.noteAll(plan.Notes)
				if dryRun {
					return a.printPlan(plan, out)
				}
				return a.applyPlan(ctx, c, plan, out)
			})(cmd, nil)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the difference, and change nothing")
	cmd.Flags().StringVar(&out, "out", "", "add the file's new users, and write their credentials to NAME.creds in this `directory`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("out", completePath))
	return a.withYesFlag("do not ask before deleting messages", cmd)
}

func (a *app) readDefinitions(ctx context.Context, path string) (*definitions.File, error) {
	if path == "-" {
		stdin := interruptible(ctx, a.stdin)
		defer stdin.Close()
		return definitions.Parse("stdin", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return definitions.Parse(path, file)
}

const nothingToChange = "nothing to change\n"

func (a *app) printPlan(plan *definitions.Plan, out string) error {
	if err := checkNewUsers(plan, out); err != nil {
		a.notef("note: %v", err)
	}
	text := nothingToChange
	if len(plan.Changes) > 0 {
		text = strings.Join(textsOf(plan.Changes, definitions.Change.String), "") + "would make " + countChanges(plan) + "\n"
	}
	return a.print(applyReport{DryRun: true, Plan: *plan}, text)
}

func countChanges(plan *definitions.Plan) string {
	return english.Plural(len(plan.Changes), "change", "")
}

func credentialsPath(dir, user string) string { return filepath.Join(dir, user+".creds") }

// checkNewUsers makes sure that each new user's credentials have a place. That is never chosen for the operator,
// because the present directory is likely to be under version control.
func checkNewUsers(plan *definitions.Plan, dir string) error {
	var names []string
	for _, change := range plan.Changes {
		if change.AddsUser() {
			names = append(names, change.Name)
		}
	}
	if len(names) > 0 && dir == "" {
		return fmt.Errorf("new users need credentials (%.1000s): give --out DIR to have those written there, or first run 'roqctl user add'", strings.Join(names, ", "))
	}
	for _, name := range names {
		path := credentialsPath(dir, name)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("the user %s is new, and %s exists: move that away, or give another --out", name, path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// prepare asks for and checks all that the plan needs, before its first change.
func (a *app) prepare(ctx context.Context, plan *definitions.Plan, out string) error {
	if err := checkNewUsers(plan, out); err != nil {
		return fmt.Errorf("%w\nNothing was changed", err)
	}
	var warnings []string
	for _, change := range plan.Changes {
		if change.Warning != "" {
			warnings = append(warnings, change.Warning)
		}
	}
	if len(warnings) > 0 {
		if err := a.confirm(ctx, strings.Join(warnings, "\n")); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(plan.Changes, definitions.Change.AddsUser) {
		return os.MkdirAll(out, 0o700)
	}
	return nil
}

// applyPlan prints each change once it is made. Under --json, it prints the report also after a failure.
func (a *app) applyPlan(ctx context.Context, c *client.Client, plan *definitions.Plan, out string) error {
	if err := a.prepare(ctx, plan, out); err != nil {
		return err
	}
	credentials := map[string]string{}
	var printErr error // Output that fails is no reason to leave the cluster half changed.
	err := plan.Apply(ctx, c, definitions.Options{
		DeleteMessages: true,
		AddUser: func(ctx context.Context, name string, rights client.Rights) error {
			user, err := userFlags{rights: rights}.newUser(name)
			if err != nil {
				return err
			}
			return a.addUser(ctx, c, user, credentialsPath(out, name))
		},
		OnDone: func(change definitions.Change) {
			text := change.String()
			if change.AddsUser() {
				credentials[change.Name] = credentialsPath(out, change.Name)
				text += "  its credentials are in " + credentials[change.Name] + "\n"
			}
			if !a.json && printErr == nil {
				printErr = a.print(nil, text)
			}
		},
	})
	report := applyReport{Plan: *plan, Credentials: credentials}
	switch {
	case err != nil:
		if a.json {
			_ = a.print(report, "") // The failure of the change matters more, and a closed pipe must not hide it.
		}
		next := "Run it again to make the rest"
		if errors.Is(err, client.ErrRefused) {
			next = "The rest needs credentials with that right"
		}
		return shownBy{fmt.Errorf("%w\n%s", err, next), "roqctl apply FILE --dry-run"}
	case len(plan.Changes) == 0:
		return a.print(report, nothingToChange)
	}
	return cmp.Or(printErr, a.print(report, "made "+countChanges(plan)+"\n"))
}
