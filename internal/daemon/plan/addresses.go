package plan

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

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/transport/address"
)

const resolveTimeout = 3 * time.Second

// resolveAddresses returns options that listen on an IP address, and have one to advertise.
func resolveAddresses(o settings.Options, logger *slog.Logger) (settings.Options, error) {
	listen, err := netip.ParseAddr(o.Listen)
	isName := err != nil
	if isName {
		ips, err := lookUp(o.Listen)
		if err != nil {
			return o, settings.Refuse("listen", " %s: %w; give an IP address, and put the name in --advertise", o.Listen, err)
		}
		listen = slices.MinFunc(ips, netip.Addr.Compare) // IPv4 sorts first.
	}
	if err := checkExposure(o, listen); err != nil {
		return o, err
	}
	if isName {
		if !listen.IsUnspecified() {
			o.Advertise = cmp.Or(o.Advertise, o.Listen)
		}
		logger.Info("resolved --listen", "name", o.Listen, "address", listen)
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
		return o, fmt.Errorf("%w: %w", settings.ErrInvalid, err)
	}
	logger.Info("advertising this machine's only address; behind NAT, set --advertise", "advertise", chosen)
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
		return netip.Addr{}, settings.Refuse("listen", " %v needs --advertise: this machine has no address of that IP version that others could dial", wildcard)
	case 1:
		return candidates[0], nil
	}
	return netip.Addr{}, settings.Refuse("listen", " %v needs --advertise: say at which of %v clients and other hosts reach this machine", wildcard, candidates)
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

// isOwnGCM reports whether addr leads to this node's lookup port. The options must be shifted and resolved.
func isOwnGCM(o settings.Options, addr string, logger *slog.Logger) bool {
	machine := address.Machine(addr)
	if addr != address.Join(machine, o.LookupPort) {
		return false
	}
	if strings.EqualFold(machine, o.Advertised()) {
		return true
	}
	ips, err := lookUp(machine)
	if err != nil {
		logger.Warn("cannot resolve the GCM's name, so taking it for another machine; if it is this one, put it in --advertise",
			"gcm", addr, "cause", err)
	}
	listen := netip.MustParseAddr(o.Listen)
	bound := []netip.Addr{listen}
	if listen.IsUnspecified() {
		bound, err = machineAddresses()
		if err != nil {
			logger.Warn("cannot tell whether --gcm is an address of this machine; if it is, put it in --advertise", "cause", err)
		}
	}
	return slices.ContainsFunc(ips, func(ip netip.Addr) bool {
		return slices.Contains(bound, ip) || ip.String() == o.Advertise || listen.IsUnspecified() && ip.IsLoopback()
	})
}

// LocalAddress returns where a node dials itself. The advertised address may work only from outside.
func (p Plan) LocalAddress() string {
	switch netip.MustParseAddr(p.Options.Listen) {
	case netip.IPv4Unspecified():
		return "127.0.0.1"
	case netip.IPv6Unspecified():
		return "::1"
	}
	return p.Options.Listen
}

// checkExposure refuses a node without security that other machines could reach. listen is the address that
// --listen resolves to.
func checkExposure(o settings.Options, listen netip.Addr) error {
	if listen.IsLoopback() || o.Security != "" || o.Insecure {
		return nil
	}
	return settings.Blame(fmt.Errorf("%w: with --listen %s, anyone who reaches this machine could read and delete every queue\n"+
		"Add --security DIR ('roqctl security init' makes one for each host), or --insecure on a network that you trust",
		settings.ErrUnprotected, o.Listen), "listen")
}
