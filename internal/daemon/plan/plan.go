// Package plan works out what a roqd's settings come to on this machine: its addresses, its GCMs, its data
// directory, its bundle and its limits. It may resolve names, but binds no port and opens no data directory.
package plan

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/units"
)

// Plan is how a node is to run.
type Plan struct {
	// Options have the port offset added to their ports, and listen on an IP address.
	Options settings.Options
	DataDir string
	// GCMs are the lookup ports of --gcm, sorted, and Peers those of them that are not this node's.
	GCMs, Peers []string
	// Gate is nil without security.
	Gate *auth.Gate
}

// New makes every check of o that needs neither a port nor an open data directory.
func New(o settings.Options, fsys vfs.FS, logger *slog.Logger) (Plan, error) {
	if err := o.Validate(); err != nil {
		return Plan{}, fmt.Errorf("%w: %w", settings.ErrInvalid, err)
	}
	o, err := resolveAddresses(o.Shifted(), logger)
	if err != nil {
		return Plan{}, err
	}
	gcms, err := o.GCMAddresses()
	if err != nil {
		return Plan{}, err
	}
	o.Security, err = expandHome(o.Security)
	if err != nil {
		return Plan{}, settings.Refuse("security", ": %w", err)
	}
	p := Plan{Options: o, GCMs: gcms}
	p.Peers = slices.DeleteFunc(slices.Clone(gcms), func(addr string) bool { return isOwnGCM(o, addr, logger) })
	p.DataDir, err = dataPath(o)
	if err != nil {
		return Plan{}, err
	}
	if o.NoHost && !p.RunsGCM(fsys) {
		return Plan{}, settings.Blame(fmt.Errorf("%w: --no-host leaves nothing to run, because --gcm %s is not this roqd's address (%s)",
			settings.ErrInvalid, strings.Join(gcms, ","), address.Join(o.Advertised(), o.LookupPort)), "no-host", "gcm")
	}
	if o.Insecure {
		logger.Warn("running with --insecure: nothing is encrypted, and whoever reaches the ports may do everything", "listen", o.Listen)
	}
	if o.Security != "" {
		p.Gate, err = openBundle(o.Security, logger)
	}
	return p, err
}

// RunsGCM reports whether the node starts a GCM: because --gcm names it, or it has a GCM's state or a backup.
func (p Plan) RunsGCM(fsys vfs.FS) bool {
	return len(p.Peers) < len(p.GCMs) || p.Options.Restore != "" || datadir.HoldsGCM(fsys, p.DataDir)
}

// Derived returns what the settings that may be left empty come to, by their names.
func (p Plan) Derived(logger *slog.Logger) (map[string]string, error) {
	maxMemory, err := memoryLimit(p.Options, logger)
	return map[string]string{
		"advertise": p.Options.Advertised(), "gcm": strings.Join(p.GCMs, ","), "data-dir": p.DataDir, "max-memory": units.FormatSize(maxMemory),
	}, err
}

func dataPath(o settings.Options) (string, error) {
	if o.DataDir != "" {
		return expandHome(o.DataDir)
	}
	var err error
	state := os.Getenv("XDG_STATE_HOME")
	switch {
	case filepath.IsAbs(state):
	case runtime.GOOS == "darwin":
		state, err = os.UserConfigDir()
	default:
		state, err = expandHome("~/.local/state")
	}
	if err != nil {
		return "", fmt.Errorf("no place for the data directory (%w): set --data-dir", err)
	}
	return filepath.Join(state, "roq", o.HostName()), nil
}

// expandHome replaces a leading "~/", as a shell would have done had the path been given as a flag.
func expandHome(path string) (string, error) {
	if rest, atHome := strings.CutPrefix(path+"/", "~/"); atHome {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return path, nil
}
