package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
)

type userReport struct {
	User        string `json:"user"`
	Result      string `json:"result"`
	Credentials string `json:"credentials,omitempty"`
}

type userFlags struct {
	rights            client.Rights
	curveKey, out     string
	noSecret, noCurve bool
}

// newUser is what the cluster is told of a new user, and the CURVE secret key, which only the user's file gets.
type newUser struct {
	client.UserConfig
	curveSecret string
}

func (f userFlags) newUser(name string) (newUser, error) {
	user := newUser{UserConfig: client.UserConfig{Name: name, Rights: f.rights, CurveKey: f.curveKey}}
	switch r := f.rights; {
	case len(r.Publish)+len(r.Subscribe)+len(r.Observe)+len(r.Admin) == 0:
		return user, errors.New("give the user a right: --publish, --subscribe, --observe or --admin, with a queue's name or a pattern")
	case f.noCurve && f.curveKey != "":
		return user, errors.New("give --curve-key or --no-curve, not both")
	case f.out == "-":
		return user, errors.New("--out must name a file, so that the credentials cannot get lost in a pipe")
	}
	if !f.noCurve && f.curveKey == "" {
		key := auth.NewSecretKey()
		user.CurveKey, user.curveSecret = key.Public().Z85(), key.Z85()
	}
	stored := auth.User{Name: name, Rights: f.rights, CurveKey: user.CurveKey}
	if !f.noSecret {
		user.Secret = auth.NewSecret()
		stored.SecretHash = auth.HashSecret(user.Secret)
	}
	return user, stored.Check()
}

func (a *app) userAddCommand() *cobra.Command {
	var (
		flags userFlags
		user  newUser
	)
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a user, and write its credentials",
		Long: `Add a user, and write its credentials to NAME.creds, which is the only copy.

The user gets a secret, for roqctl, the Go client and HTTP, and a CURVE key pair, for stock ZeroMQ
sockets. Each right takes a queue's name, in which * stands for any characters, and may be repeated.
What concerns the whole cluster needs the pattern '*'.`,
		Example: `  roqctl user add shop --publish orders --subscribe 'shop.*'
  roqctl user add prometheus --observe '*' --no-curve --out /etc/prometheus/roq.creds`,
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			user, err = flags.newUser(args[0])
			return err
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			path := cmp.Or(flags.out, user.Name+".creds")
			if err := a.addUser(ctx, c, user, path); err != nil {
				return shownBy{err, "roqctl user list"}
			}
			return a.print(userReport{User: user.Name, Result: "added", Credentials: path},
				fmt.Sprintf("added the user %s, whose credentials are in %s\n", user.Name, path))
		}),
	}
	right := func(patterns *[]string, name, usage string) {
		cmd.Flags().StringSliceVar(patterns, name, nil, usage)
		a.completeFlag(cmd, name, queueNames)
	}
	right(&flags.rights.Publish, "publish", "let it publish, call and set values in the queues of this `pattern`")
	right(&flags.rights.Subscribe, "subscribe", "let it subscribe, replay and work in the queues of this `pattern`")
	right(&flags.rights.Observe, "observe", "let it see the figures of the queues of this `pattern`")
	right(&flags.rights.Admin, "admin", "let it do everything to the queues of this `pattern`")
	cmd.Flags().StringVar(&flags.curveKey, "curve-key", "", "take this CURVE public `key`, in Z85, and make no pair")
	cmd.Flags().BoolVar(&flags.noSecret, "no-secret", false, "make no secret: the user is only for stock sockets")
	cmd.Flags().BoolVar(&flags.noCurve, "no-curve", false, "make no CURVE key pair")
	cmd.Flags().StringVar(&flags.out, "out", "", "write the credentials to this new `file` (default NAME.creds)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("out", completePath))
	return cmd
}

// addUser writes the file first, so that there is never a user whose credentials nobody has.
func (a *app) addUser(ctx context.Context, c *client.Client, user newUser, path string) error {
	if a.credentials == "" {
		return errors.New("the cluster is not secured, so it has no users: see 'roqctl security init --help'")
	}
	file, err := readClusterOnly(a.credentials)
	if err != nil {
		return err
	}
	file.User, file.Secret, file.CurvePublicKey, file.CurveSecretKey = user.Name, user.Secret, user.CurveKey, user.curveSecret
	if err := pki.WriteCredentials(path, file); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w\nThe user was not added: name another file with --out", err)
	} else if err != nil {
		return fmt.Errorf("cannot write the credentials, so the user was not added: %w", err)
	}
	return removeIfNotAdded(path, c.AddUser(ctx, user.UserConfig))
}

// removeIfNotAdded removes a credentials file if outcome, the result of AddUser, proves that the user was
// not added. It returns the error to show.
func removeIfNotAdded(path string, outcome error) error {
	rejected := []client.Reason{
		client.ReasonRefused, client.ReasonInvalid, client.ReasonExists, client.ReasonConflict,
		client.ReasonBusy, client.ReasonUnavailable,
	}
	switch {
	case outcome == nil:
		return nil
	case errors.Is(outcome, client.ErrNoGCM), slices.Contains(rejected, bsonproto.ReasonOf(outcome)):
		return errors.Join(outcome, os.Remove(path))
	}
	return fmt.Errorf("%w\nThe user may have been added, so %s is kept: delete it if 'roqctl user list' lacks the user", outcome, path)
}

func (a *app) userListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the users and their rights",
		Example: "  roqctl user list",
		RunE: a.replying(func(ctx context.Context, c *client.Client, _ []string) (reply, error) {
			users, err := c.Users(ctx)
			cell := func(words []string) string { return cmp.Or(strings.Join(words, ","), "-") }
			rows := table{{"USER", "LOGIN", "PUBLISH", "SUBSCRIBE", "OBSERVE", "ADMIN"}}
			for _, user := range users {
				var logins []string
				if user.HasSecret {
					logins = append(logins, "secret")
				}
				if user.CurveKey != "" {
					logins = append(logins, "curve")
				}
				r := user.Rights
				rows.add(user.Name, cell(logins), cell(r.Publish), cell(r.Subscribe), cell(r.Observe), cell(r.Admin))
			}
			return reply{value: users, text: rows.String()}, err
		}),
	}
}

func (a *app) userRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a user, and close its connections",
		Example: "  roqctl user remove shop",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.RemoveUser(ctx, args[0]); err != nil {
				return shownBy{err, "roqctl user list"}
			}
			return a.print(userReport{User: args[0], Result: "removed"}, fmt.Sprintf("removed the user %s\n", args[0]))
		}),
	}
}
