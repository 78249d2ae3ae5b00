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

var errOutIsPipe = errors.New("--out must name a file, so that the credentials cannot get lost in a pipe")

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
		return user, errOutIsPipe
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
	a.addRightFlags(cmd, &flags.rights)
	cmd.Flags().StringVar(&flags.curveKey, "curve-key", "", "take this CURVE public `key`, in Z85, and make no pair")
	cmd.Flags().BoolVar(&flags.noSecret, "no-secret", false, "make no secret: the user is only for stock sockets")
	cmd.Flags().BoolVar(&flags.noCurve, "no-curve", false, "make no CURVE key pair")
	cmd.Flags().StringVar(&flags.out, "out", "", "write the credentials to this new `file` (default NAME.creds)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("out", completePath))
	return cmd
}

func (a *app) addRightFlags(cmd *cobra.Command, rights *client.Rights) {
	right := func(patterns *[]string, name, usage string) {
		cmd.Flags().StringSliceVar(patterns, name, nil, usage)
		a.completeFlag(cmd, name, queueNames)
	}
	right(&rights.Publish, "publish", "let it publish, call and set values in the queues of this `pattern`")
	right(&rights.Subscribe, "subscribe", "let it subscribe, replay and work in the queues of this `pattern`")
	right(&rights.Observe, "observe", "let it see the figures of the queues of this `pattern`")
	right(&rights.Admin, "admin", "let it do everything to the queues of this `pattern`")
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
	switch {
	case outcome == nil:
		return nil
	case isRejected(outcome):
		return errors.Join(outcome, os.Remove(path))
	}
	return fmt.Errorf("%w\nThe user may have been added, so %s is kept: delete it if 'roqctl user list' lacks the user", outcome, path)
}

// isRejected reports whether the error of a change proves that it was not made.
func isRejected(err error) bool {
	rejected := []client.Reason{
		client.ReasonRefused, client.ReasonInvalid, client.ReasonExists, client.ReasonConflict,
		client.ReasonBusy, client.ReasonUnavailable,
	}
	return errors.Is(err, client.ErrNoGCM) || slices.Contains(rejected, bsonproto.ReasonOf(err))
}

func findUser(ctx context.Context, c *client.Client, name string) (client.User, error) {
	users, err := c.Users(ctx)
	if err != nil {
		return client.User{}, err
	}
	i := slices.IndexFunc(users, func(u client.User) bool { return u.Name == name })
	if i < 0 {
		return client.User{}, fmt.Errorf("there is no user %.80q: see 'roqctl user list'", name)
	}
	return users[i], nil
}

// rightsReport is the JSON of a change of rights. It has all that the user has now.
type rightsReport struct {
	userReport
	Rights client.Rights `json:"rights"`
}

func (a *app) userSetCommand() *cobra.Command {
	var given client.Rights
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Replace some of a user's rights, while its programs run",
		Long: `Replace some of a user's rights. Each right that you give gets exactly the patterns that you give, in
place of those it had. The other rights and the credentials stay. An empty pattern takes a right away.

What the user runs with a right that it loses ends, and all else goes on.`,
		Example: `  roqctl user set shop --publish orders --publish refunds
  roqctl user set shop --subscribe ''`,
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !slices.ContainsFunc([]string{"publish", "subscribe", "observe", "admin"}, cmd.Flags().Changed) {
			return errors.New("nothing to change: give --publish, --subscribe, --observe or --admin")
		}
		return nil
	}
	cmd.RunE = a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
		user, err := findUser(ctx, c, args[0])
		if err != nil {
			return reply{}, err
		}
		rights, rows := user.Rights, table{}
		replace := func(flag string, patterns *[]string, with []string) {
			was := ""
			if cmd.Flags().Changed(flag) && !slices.Equal(*patterns, with) {
				was = " (was " + listCell(*patterns) + ")"
				*patterns = with
			}
			rows.add("  "+flag+":", listCell(*patterns)+was)
		}
		replace("publish", &rights.Publish, given.Publish)
		replace("subscribe", &rights.Subscribe, given.Subscribe)
		replace("observe", &rights.Observe, given.Observe)
		replace("admin", &rights.Admin, given.Admin)
		if err := c.SetUser(ctx, user.Name, rights); err != nil {
			return reply{}, shownBy{err, "roqctl user list"}
		}
		return replyf(rightsReport{userReport{User: user.Name, Result: "changed"}, rights}, "changed the user %s\n%s", user.Name, rows), nil
	})
	a.addRightFlags(cmd, &given)
	return cmd
}

func listCell(words []string) string { return cmp.Or(strings.Join(words, ","), "-") }

func (a *app) userListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the users and their rights",
		Example: "  roqctl user list",
		RunE: a.replying(func(ctx context.Context, c *client.Client, _ []string) (reply, error) {
			users, err := c.Users(ctx)
			graces := ""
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
				rows.add(user.Name, listCell(logins), listCell(r.Publish), listCell(r.Subscribe), listCell(r.Observe), listCell(r.Admin))
				if !user.GraceUntil.IsZero() {
					graces += fmt.Sprintf("the old credentials of %s work until %s\n", user.Name, localTime(user.GraceUntil))
				}
			}
			return reply{value: users, text: rows.String() + graces}, err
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
