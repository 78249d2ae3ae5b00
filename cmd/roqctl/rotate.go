package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/units"
)

type rotateFlags struct {
	grace                 time.Duration
	curveKey, out         string
	keepSecret, keepCurve bool
}

// rotationReport is the JSON of a rotation.
type rotationReport struct {
	userReport
	GraceMillis int64 `json:"grace_ms"`
}

func (a *app) userRotateCommand() *cobra.Command {
	var flags rotateFlags
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give a user new credentials, while the old ones go on working for a time",
		Long: `Give a user a new secret and a new CURVE key pair, whichever of the two it has. Its rights stay.

The old ones go on working for --grace, so there is time to restart the user's programs with the new file.
Then the connections that still use the old ones end. For a secret that has leaked, give --grace 0.

The new credentials are written to NAME.creds.new first, and take the place of NAME.creds only once the
cluster has them. A file that is replaced keeps its owner and its mode.`,
		Example: `  roqctl user rotate shop
  roqctl user rotate shop --grace 7d --out /etc/shop/roq.creds
  roqctl user rotate shop --grace 0`,
		PreRunE: func(*cobra.Command, []string) error { return flags.check() },
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			path := cmp.Or(flags.out, args[0]+".creds")
			if err := a.rotateUser(ctx, c, args[0], path, flags); err != nil {
				return reply{}, shownBy{err, "roqctl user list"}
			}
			old := "no longer work"
			if flags.grace > 0 {
				old = "work for " + units.FormatDuration(flags.grace) + " more"
			}
			return replyf(rotationReport{userReport{User: args[0], Result: "rotated", Credentials: path}, flags.grace.Milliseconds()},
				"rotated the user %s, whose new credentials are in %s; the old ones %s\n", args[0], path, old), nil
		}),
	}
	durationFlag(cmd.Flags(), &flags.grace, "grace", time.Hour, "the old credentials go on working for this long, up to 90d")
	cmd.Flags().StringVar(&flags.curveKey, "curve-key", "", "take this CURVE public `key`, in Z85, and make no pair")
	cmd.Flags().BoolVar(&flags.keepSecret, "keep-secret", false, "change only the CURVE key")
	cmd.Flags().BoolVar(&flags.keepCurve, "keep-curve", false, "change only the secret")
	cmd.Flags().StringVar(&flags.out, "out", "", "write the credentials to this `file`, which may hold the user's old ones (default NAME.creds)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("out", completePath))
	return cmd
}

func (f rotateFlags) check() error {
	switch {
	case f.grace > client.MaxGrace:
		return fmt.Errorf("--grace may be at most %s", units.FormatDuration(client.MaxGrace))
	case f.keepCurve && f.curveKey != "":
		return errors.New("give --curve-key or --keep-curve, not both")
	case f.keepCurve && f.keepSecret:
		return errors.New("nothing to change: give --keep-secret or --keep-curve, not both")
	case f.out == "-":
		return errOutIsPipe
	case f.curveKey != "":
		_, err := auth.ParseKey(f.curveKey)
		return err
	}
	return nil
}

// rotate returns what to tell the cluster, and the user's new file. What is kept of old goes into that too.
func (f rotateFlags) rotate(user client.User, old auth.CredentialsFile) (client.UserRotation, auth.CredentialsFile, error) {
	rotation, file := client.UserRotation{Grace: f.grace, CurveKey: f.curveKey}, old
	if user.HasSecret && !f.keepSecret {
		rotation.Secret = auth.NewSecret()
		file.Secret = rotation.Secret
	}
	switch {
	case f.curveKey != "" && f.curveKey != old.CurvePublicKey:
		file.CurvePublicKey, file.CurveSecretKey = f.curveKey, ""
	case f.curveKey != "" || f.keepCurve || user.CurveKey == "":
	case old.CurvePublicKey == user.CurveKey && old.CurveSecretKey == "":
		return rotation, file, fmt.Errorf("the user %s has brought its own CURVE key: give the next with --curve-key, or add --keep-curve", user.Name)
	default:
		key := auth.NewSecretKey()
		rotation.CurveKey = key.Public().Z85()
		file.CurvePublicKey, file.CurveSecretKey = rotation.CurveKey, key.Z85()
	}
	if rotation.Secret == "" && rotation.CurveKey == "" {
		return rotation, file, fmt.Errorf("nothing to change: the user %s has only what is to be kept", user.Name)
	}
	return rotation, file, nil
}

// rotateUser has the new credentials on disk before the cluster hears of them, and leaves the old file alone until
// the cluster has answered. So wherever it stops, one of the two files works.
func (a *app) rotateUser(ctx context.Context, c *client.Client, name, path string, flags rotateFlags) error {
	user, err := findUser(ctx, c, name)
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := a.readOldCredentials(path, name)
	if err != nil {
		return err
	}
	rotation, file, err := flags.rotate(user, old)
	if err != nil {
		return err
	}
	staged := path + ".new"
	resolve := fmt.Sprintf("If %s logs in, move it to %s; if it is refused, delete it", staged, path)
	if err := writeLike(staged, path, file); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s is left from a rotation that did not finish, so nothing was changed\n%s", staged, resolve)
	} else if err != nil {
		return fmt.Errorf("cannot write the credentials, so nothing was changed: %w", err)
	}
	switch err := c.RotateUser(ctx, name, rotation); {
	case isRejected(err):
		return errors.Join(err, os.Remove(staged))
	case err != nil:
		return fmt.Errorf("%w\nThe user may have been rotated. %s", err, resolve)
	}
	if err := os.Rename(staged, path); err != nil {
		return fmt.Errorf("the user was rotated, and its new credentials are in %s: %w", staged, err)
	}
	if err := vfs.OS().SyncDir(filepath.Dir(path)); err != nil {
		a.notef("warning: after a crash of this machine, the new credentials may be in %s: %v", staged, err)
	}
	return nil
}

// readOldCredentials returns the user's file with the cluster's present CA, or only the latter if there is no
// file. It refuses any other file, since that is about to be replaced.
func (a *app) readOldCredentials(path, user string) (auth.CredentialsFile, error) {
	file, err := readClusterOnly(a.credentials)
	if err != nil {
		return file, err
	}
	file.User = user
	var old auth.CredentialsFile
	switch err := auth.ReadJSON(path, &old); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return file, fmt.Errorf("%w\nNothing was changed: name another file with --out", err)
	case old.User != user || old.Cluster != file.Cluster:
		return file, fmt.Errorf("%s is not the file of the user %s in this cluster, so it is not replaced: name another with --out", path, user)
	}
	file.Secret, file.CurvePublicKey, file.CurveSecretKey = old.Secret, old.CurvePublicKey, old.CurveSecretKey
	return file, nil
}

// writeLike writes a new file with the owner and the mode of model, if that exists, so that whoever reads the one can read the other.
func writeLike(path, model string, credentials auth.CredentialsFile) error {
	if err := pki.WriteCredentials(path, credentials); err != nil {
		return err
	}
	info, err := os.Stat(model)
	if err == nil {
		err = errors.Join(copyOwner(path, info), os.Chmod(path, info.Mode().Perm()))
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(err, os.Remove(path))
}
