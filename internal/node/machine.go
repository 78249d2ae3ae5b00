package node

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/address"
	"github.com/roq-go/roq/internal/zmtp"
)

const resolveTimeout = 3 * time.Second

// isOwnGCM reports whether addr leads to this node's lookup port. The options must be shifted.
func (o Options) isOwnGCM(addr string, log *slog.Logger) bool {
	machine := address.Machine(addr)
	if addr != address.Join(machine, o.LookupPort) {
		return false
	}
	if strings.EqualFold(machine, o.advertised()) {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", machine)
	if err != nil {
		log.Warn("cannot resolve the GCM's name, so taking it for another machine; if it is this one, put it in --advertise",
			"gcm", addr, "cause", err)
	}
	listen := netip.MustParseAddr(o.Listen)
	return slices.ContainsFunc(ips, func(ip netip.Addr) bool {
		ip = ip.Unmap()
		return ip == listen || ip.String() == o.Advertise || listen.IsUnspecified() && ip.IsLoopback()
	})
}

// localAddress is where a node dials itself. The advertised address may work only from outside.
func (o Options) localAddress() string {
	switch netip.MustParseAddr(o.Listen) {
	case netip.IPv4Unspecified():
		return "127.0.0.1"
	case netip.IPv6Unspecified():
		return "::1"
	}
	return o.Listen
}

func (o Options) dataPath() (string, error) {
	if o.DataDir != "" {
		return o.DataDir, nil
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

func (o Options) limits(log *slog.Logger) (zmtp.Limits, error) {
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return zmtp.Limits{}, fmt.Errorf("cannot read the descriptor limit: %w", err)
	}
	connections := min(o.MaxConnections, connectionsWithin(descriptors.Cur))
	// The default only follows the machine, and the "ready" line shows what it came to.
	if connections < o.MaxConnections && o.MaxConnections != Defaults().MaxConnections {
		log.Warn("lowered --max-connections to fit the descriptor limit; raise that with ulimit -n",
			"connections", connections, "descriptors", descriptors.Cur)
	}
	return zmtp.Limits{
		Connections:    connections,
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
