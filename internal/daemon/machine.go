package daemon

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/roq-go/roq/internal/server"
)

// expandHome does for a path from a file what a shell does for a flag's.
func expandHome(path string) (string, error) {
	if rest, atHome := strings.CutPrefix(path+"/", "~/"); atHome {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return path, nil
}

func (o Options) dataPath() (string, error) {
	if o.DataDir != "" {
		return expandHome(o.DataDir)
	}
	state, err := userStateDir()
	if err != nil {
		return "", fmt.Errorf("no place for the data directory (%w): set --data-dir", err)
	}
	return filepath.Join(state, "roq", o.HostName()), nil
}

func userStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	if runtime.GOOS == "darwin" {
		return os.UserConfigDir()
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}

func (o Options) limits(log *slog.Logger) (server.Limits, error) {
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return server.Limits{}, fmt.Errorf("cannot read the descriptor limit: %w", err)
	}
	connections := min(o.MaxConnections, connectionsWithin(descriptors.Cur))
	// The default only follows the machine, and the "ready" line shows what it came to.
	if connections < o.MaxConnections && o.MaxConnections != Defaults().MaxConnections {
		log.Warn("lowered --max-connections to fit the descriptor limit; raise that with ulimit -n",
			"connections", connections, "descriptors", descriptors.Cur)
	}
	maxMemory, err := o.memoryLimit(log)
	if err != nil {
		return server.Limits{}, err
	}
	affordable := int(min(maxMemory/memoryPerConnection, math.MaxInt32))
	if affordable < connections && o.MaxConnections != Defaults().MaxConnections {
		log.Warn("lowered --max-connections to fit --max-memory", "connections", affordable)
	}
	return server.Limits{
		Memory:         maxMemory,
		Connections:    min(connections, affordable),
		Message:        int(o.MaxMessage),
		Request:        int(o.MaxRequest),
		PendingPerPeer: o.MaxPending,
		PendingTotal:   o.MaxPendingTotal,
	}, nil
}

// connectionsWithin returns a soft limit whose hard limit (see [zmtp.Limits]) still leaves
// descriptors for listeners, files and outgoing connections.
func connectionsWithin(descriptors uint64) int {
	all := int(min(descriptors, 1<<27))
	hard := all - min(all/4, 4096)
	return max(1, min(hard-64, hard*8/9))
}
