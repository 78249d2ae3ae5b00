package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/roq-go/roq/test/faults"
)

// Each host has a network namespace, on a bridge in the run's namespace. The clients are on the bridge, and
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

// joinBridge makes the host's namespace, and connects it to the bridge by a link of that name.
func (h *host) joinBridge(link string) error {
	if err := os.WriteFile(h.namespace, nil, 0o600); err != nil {
		return err
	}
	return commands(
		[]string{"unshare", "--net=" + h.namespace, "true"},
		[]string{"ip", "link", "add", "name", link, "type", "veth", "peer", "name", "eth0", "netns", h.namespace},
		[]string{"ip", "link", "set", link, "master", "br0", "up"},
		h.inside("ip", "address", "add", h.ip+"/24", "dev", "eth0"),
		h.inside("ip", "link", "set", "eth0", "up"),
		h.inside("ip", "link", "set", "lo", "up"),
		h.inside("nft", firewall),
	)
}

// Cut drops packets at both ends. The listening port tells which host has opened a connection.
func (c *cluster) Cut(from, to faults.Host) error {
	const rule = "add rule ip faults input ip saddr %s tcp %s " + listeningPorts + " drop"
	return commands(
		to.(*host).inside("nft", fmt.Sprintf(rule, from.IP(), "dport")),
		from.(*host).inside("nft", fmt.Sprintf(rule, to.IP(), "sport")),
	)
}

func (c *cluster) Heal() (err error) {
	for _, h := range c.hosts {
		err = errors.Join(err, command(h.inside("nft", "flush chain ip faults input")...))
	}
	return err
}
