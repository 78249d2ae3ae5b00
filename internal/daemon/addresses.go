package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/address"
)

const resolveTimeout = 3 * time.Second

// plan is what a node's options come to on this machine.
type plan struct {
	// options are shifted, and listen on an IP address.
	options Options
	// gcms are the lookup ports of --gcm, sorted, and peers those of them that are not this node's.
	gcms, peers []string
	// gate is nil without security.
	gate *auth.Gate
}

// isListed reports whether --gcm names this node.
func (p plan) isListed() bool { return len(p.peers) < len(p.gcms) }

// plan makes every check that needs neither a port nor the data directory.
func (o Options) plan(fsys vfs.FS, log *slog.Logger) (plan, error) {
	if err := o.Validate(); err != nil {
		return plan{}, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	o, err := o.shifted().resolved(log)
	if err != nil {
		return plan{}, err
	}
	gcms, err := o.gcmAddresses()
	if err != nil {
		return plan{}, err
	}
	if o.Security, err = expandHome(o.Security); err != nil {
		return plan{}, refuse("security", ": %w", err)
	}
	p := plan{options: o, gcms: gcms, peers: slices.DeleteFunc(slices.Clone(gcms), func(addr string) bool { return o.isOwnGCM(addr, log) })}
	if o.NoHost && !p.isListed() && !o.holdsGCM(fsys) {
		return plan{}, blame(fmt.Errorf("%w: --no-host leaves nothing to run, because --gcm %s is not this roqd's address (%s)",
			ErrBadSettings, strings.Join(gcms, ","), address.Join(o.advertised(), o.LookupPort)), "no-host", "gcm")
	}
	p.gate, err = o.openGate(log)
	return p, err
}

// holdsGCM reports whether the node runs a GCM whatever --gcm says.
func (o Options) holdsGCM(fsys vfs.FS) bool {
	path, err := o.dataPath()
	return o.Restore != "" || err == nil && datadir.HoldsGCM(fsys, path)
}

// resolved returns options that listen on an IP address, and have one to advertise.
func (o Options) resolved(log *slog.Logger) (Options, error) {
	listen, err := netip.ParseAddr(o.Listen)
	isName := err != nil
	if isName {
		ips, err := lookUp(o.Listen)
		if err != nil {
			return o, refuse("listen", " %s: %w; give an IP address, and put the name in --advertise", o.Listen, err)
		}
		listen = slices.MinFunc(ips, netip.Addr.Compare) // IPv4 sorts first
	}
	if err := o.checkExposure(listen); err != nil {
		return o, err
	}
	if isName {
		if !listen.IsUnspecified() {
			o.Advertise = cmp.Or(o.Advertise, o.Listen)
		}
		log.Info("resolved --listen", "name", o.Listen, "address", listen)
		o.Listen = listen.String()
	}
	if !listen.IsUnspecified() || o.Advertise != "" {
		return o, nil
	}
	own, err := machineAddresses()
	if err != nil {
		return o, fmt.Errorf("%w; set --advertise", err)
	}
	chosen, err := chooseAdvertised(listen, own)
	if err != nil {
		return o, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	log.Info("advertising this machine's only address; behind NAT, set --advertise", "advertise", chosen)
	o.Advertise = chosen.String()
	return o, nil
}

// chooseAdvertised returns the one address of the wildcard's family that other machines could dial.
// It never guesses among several: a wrong one would show only later, and on the clients.
func chooseAdvertised(wildcard netip.Addr, own []netip.Addr) (netip.Addr, error) {
	candidates := slices.DeleteFunc(slices.Clone(own), func(ip netip.Addr) bool {
		return !ip.IsGlobalUnicast() || ip.Is4() != wildcard.Is4()
	})
	slices.SortFunc(candidates, netip.Addr.Compare)
	switch candidates = slices.Compact(candidates); len(candidates) {
	case 0:
		return netip.Addr{}, refuse("listen", " %v needs --advertise: this machine has no address of that IP version that others could dial", wildcard)
	case 1:
		return candidates[0], nil
	}
	return netip.Addr{}, refuse("listen", " %v needs --advertise: say at which of %v clients and other hosts reach this machine", wildcard, candidates)
}

// machineAddresses returns the addresses of the interfaces that are up.
func machineAddresses() ([]netip.Addr, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("cannot list the network interfaces: %w", err)
	}
	var own []netip.Addr
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, err := i.Addrs()
		if err != nil {
			return nil, fmt.Errorf("cannot list the addresses of %s: %w", i.Name, err)
		}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				own = append(own, prefix.Addr())
			}
		}
	}
	return own, nil
}

// lookUp returns at least one address, or an error.
func lookUp(machine string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", machine)
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	return ips, err
}

// isOwnGCM reports whether addr leads to this node's lookup port. The options must be a plan's.
func (o Options) isOwnGCM(addr string, log *slog.Logger) bool {
	machine := address.Machine(addr)
	if addr != address.Join(machine, o.LookupPort) {
		return false
	}
	if strings.EqualFold(machine, o.advertised()) {
		return true
	}
	ips, err := lookUp(machine)
	if err != nil {
		log.Warn("cannot resolve the GCM's name, so taking it for another machine; if it is this one, put it in --advertise",
			"gcm", addr, "cause", err)
	}
	listen := netip.MustParseAddr(o.Listen)
	bound := []netip.Addr{listen}
	if listen.IsUnspecified() {
		if bound, err = machineAddresses(); err != nil {
			log.Warn("cannot tell whether --gcm is an address of this machine; if it is, put it in --advertise", "cause", err)
		}
	}
	return slices.ContainsFunc(ips, func(ip netip.Addr) bool {
		return slices.Contains(bound, ip) || ip.String() == o.Advertise || listen.IsUnspecified() && ip.IsLoopback()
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
