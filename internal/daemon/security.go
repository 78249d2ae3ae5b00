package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/storage/datadir"
)

const (
	// securedFile marks a data directory that has run with security.
	securedFile = "secured"
	// expiryNotice is how long before its end a certificate is warned of, once in every expiryReminder.
	expiryNotice   = 30 * 24 * time.Hour
	expiryReminder = 24 * time.Hour
)

// ErrUnprotected is wrapped by the refusals to run open without --insecure. They are two lines: the
// cause, and the way out.
var ErrUnprotected = errors.New("refusing to run without security")

// checkExposure refuses an open node that other machines could reach. Listen is what --listen comes to.
func (o Options) checkExposure(listen netip.Addr) error {
	if listen.IsLoopback() || o.Security != "" || o.Insecure {
		return nil
	}
	return blame(fmt.Errorf("%w: with --listen %s, anyone who reaches this machine could read and delete every queue\n"+
		"Add --security DIR ('roqctl security init' makes one for each host), or --insecure on a network that you trust",
		ErrUnprotected, o.Listen), "listen")
}

// checkHistory keeps a forgotten --security from opening the queues that it has protected.
func (o Options) checkHistory(dir *datadir.Dir) error {
	_, err := dir.ReadFile(securedFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil || o.Security != "" || o.Insecure:
		return err
	}
	return fmt.Errorf("%w: the data directory %s has run with it\n"+
		"Add --security DIR as before, or --insecure to open its queues to everyone", ErrUnprotected, dir.Path())
}

// markSecured leaves what [Options.checkHistory] looks for.
func (n *Node) markSecured() error {
	if _, err := n.dir.ReadFile(securedFile); n.server.Gate() == nil || err == nil {
		return nil
	}
	return n.dir.WriteFile(securedFile, []byte("true"))
}

// openGate returns nil for a node without security. The options must be a plan's.
func (o Options) openGate(log *slog.Logger) (*auth.Gate, error) {
	if o.Insecure {
		log.Warn("running with --insecure: nothing is encrypted, and whoever reaches the ports may do everything", "listen", o.Listen)
	}
	if o.Security == "" {
		return nil, nil
	}
	gate, err := auth.OpenGate(o.Security)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; give one host's directory, of those that 'roqctl security init' made", err)
	}
	if err != nil {
		return nil, refuse("security", ": %w", err)
	}
	warnOfReadableSecrets(o.Security, log)
	warnOfExpiry(gate.Expiry(), log)
	return gate, nil
}

// Reload reads the host's bundle again, and logs the outcome. Open connections stay as they are.
func (n *Node) Reload() {
	gate := n.server.Gate()
	if gate == nil {
		n.log.Info("nothing to reload without --security")
		return
	}
	if err := gate.Reload(); err != nil {
		n.log.Error("cannot reload the bundle, so keeping the old one", "cause", err)
		return
	}
	n.log.Info("reloaded the bundle", "expires", gate.Expiry())
	warnOfReadableSecrets(n.options.Security, n.log)
	warnOfExpiry(gate.Expiry(), n.log)
}

// watchExpiry is a part, since a node may run for longer than its certificate.
func (n *Node) watchExpiry(ctx context.Context) error {
	for {
		select {
		case <-time.After(expiryReminder):
			warnOfExpiry(n.server.Gate().Expiry(), n.log)
		case <-ctx.Done():
			return nil
		}
	}
}

func warnOfExpiry(expiry time.Time, log *slog.Logger) {
	if time.Until(expiry) < expiryNotice {
		log.Warn("this host needs a new certificate: run 'roqctl security add-host --renew', copy the bundle here, and send SIGHUP", "expires", expiry)
	}
}

// warnOfReadableSecrets lets the group be, since that is how containers are given their secrets.
func warnOfReadableSecrets(bundle string, log *slog.Logger) {
	const readableByAll = 0o004
	var readable []string
	for _, name := range []string{auth.KeyFile, auth.ClusterFile} {
		path := filepath.Join(bundle, name)
		if info, err := os.Stat(path); err == nil && info.Mode()&readableByAll != 0 { // reading it has reported any error
			readable = append(readable, path)
		}
	}
	if len(readable) > 0 {
		log.Warn("every user of this machine may read secret files; chmod 600 them", "files", readable)
	}
}
