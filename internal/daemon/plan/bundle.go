package plan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/security/auth"
)

const (
	// expiryNotice is how long before its end a certificate is warned of, once in every expiryReminder.
	expiryNotice   = 30 * 24 * time.Hour
	expiryReminder = 24 * time.Hour
)

// openBundle returns the gate that secures a node's ports with the bundle in dir.
func openBundle(dir string, logger *slog.Logger) (*auth.Gate, error) {
	gate, err := auth.OpenGate(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; give one host's directory, of those that 'roqctl security init' made", err)
	}
	if err != nil {
		return nil, settings.Refuse("security", ": %w", err)
	}
	warnOfReadableSecrets(dir, logger)
	warnOfExpiry(gate.Expiry(), logger)
	return gate, nil
}

// ReloadBundle reads the host's bundle again, and logs the result. Open connections stay as they are.
func (p Plan) ReloadBundle(logger *slog.Logger) {
	if p.Gate == nil {
		logger.Info("nothing to reload without --security")
		return
	}
	if err := p.Gate.Reload(); err != nil {
		logger.Error("cannot reload the bundle, so keeping the old one", "cause", err)
		return
	}
	logger.Info("reloaded the bundle", "expires", p.Gate.Expiry())
	warnOfReadableSecrets(p.Options.Security, logger)
	warnOfExpiry(p.Gate.Expiry(), logger)
}

// WatchExpiry repeats the warning of a certificate's end until ctx ends, since a node may outlast its certificate.
func (p Plan) WatchExpiry(ctx context.Context, logger *slog.Logger) {
	for p.Gate != nil && clock.Sleep(ctx, expiryReminder) == nil {
		warnOfExpiry(p.Gate.Expiry(), logger)
	}
}

func warnOfExpiry(expiry time.Time, logger *slog.Logger) {
	if time.Until(expiry) < expiryNotice {
		logger.Warn("this host needs a new certificate: run 'roqctl security add-host --renew', copy the bundle here, and send SIGHUP", "expires", expiry)
	}
}

// warnOfReadableSecrets does not mind files that their Unix group can read, since that is how containers are given
// their secrets.
func warnOfReadableSecrets(dir string, logger *slog.Logger) {
	const readableByAll = 0o004
	var readable []string
	for _, name := range []string{auth.KeyFile, auth.ClusterFile} {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode()&readableByAll != 0 { // Reading the file has reported any error.
			readable = append(readable, path)
		}
	}
	if len(readable) > 0 {
		logger.Warn("every user of this machine may read secret files; chmod 600 them", "files", readable)
	}
}
