package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Each host has a network namespace, on a bridge in the run's own. The clients are on the bridge, and
// no partition cuts them off: a deposed leader must not confirm even to those who can reach it.

const (
	bridgeAddress = "10.77.0.254/24"
	// listeningPorts covers all of roqd's, and none that the kernel gives to outgoing connections.
	listeningPorts = "5000-7999"
	firewall       = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }"
)

func command(args ...string) error {
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, out)
	}
	return nil
}

func commands(all ...[]string) error {
	for _, args := range all {
		if err := command(args...); err != nil {
			return err
		}
	}
	return nil
}

func makeBridge() error {
	return commands(
		[]string{"ip", "link", "add", "name", "br0", "type", "bridge"},
		[]string{"ip", "address", "add", bridgeAddress, "dev", "br0"},
		[]string{"ip", "link", "set", "br0", "up"},
	)
}

// inside returns a command line that runs args in the host's namespace, as the same process.
func (h *host) inside(args ...string) []string {
	return append([]string{"nsenter", "--net=" + h.namespace}, args...)
}

func (h *host) plugIn(link string) error {
	if err := os.WriteFile(h.namespace, nil, 0o600); err != nil {
		return err
	}
	return commands(
		[]string{"unshare", "--net=" + h.namespace, "true"},
		[]string{"ip", "link", "add", "name", link, "type", "veth", "peer", "name", "eth0", "netns", h.namespace},
		[]string{"ip", "link", "set", link, "master", "br0", "up"},
		h.inside("ip", "address", "add", h.name+"/24", "dev", "eth0"),
		h.inside("ip", "link", "set", "eth0", "up"),
		h.inside("ip", "link", "set", "lo", "up"),
		h.inside("nft", firewall),
	)
}

// ignore silently drops the packets from the others. With onlyCalls it drops just those of
// connections that they opened: otherwise TCP, which needs its acknowledgements, would stall both ways.
func (h *host) ignore(others []*host, onlyCalls bool) error {
	var names []string
	for _, other := range others {
		names = append(names, other.name)
	}
	match := "ip saddr { " + strings.Join(names, ", ") + " }"
	if onlyCalls {
		match += " tcp dport " + listeningPorts
	}
	return command(h.inside("nft", "add rule ip faults input "+match+" drop")...)
}

// cut keeps from from reaching to, and unless it is oneWay also the reverse.
func cut(from, to []*host, oneWay bool) (err error) {
	for _, h := range to {
		err = errors.Join(err, h.ignore(from, oneWay))
	}
	if !oneWay {
		for _, h := range from {
			err = errors.Join(err, h.ignore(to, false))
		}
	}
	return err
}

func mend(hosts []*host) (err error) {
	for _, h := range hosts {
		err = errors.Join(err, command(h.inside("nft", "flush chain ip faults input")...))
	}
	return err
}
