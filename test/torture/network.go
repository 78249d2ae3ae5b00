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

// mustRun runs a command of the set-up.
func (c *cluster) mustRun(args ...string) { c.scope.Must(command(args...)) }

func (c *cluster) makeBridge() {
	c.mustRun("ip", "link", "add", "name", "br0", "type", "bridge")
	c.mustRun("ip", "address", "add", bridgeAddress, "dev", "br0")
	c.mustRun("ip", "link", "set", "br0", "up")
}

// inside returns a command line that runs args in the host's namespace, as the same process.
func (h *host) inside(args ...string) []string {
	return append([]string{"nsenter", "--net=" + h.namespace}, args...)
}

// joinBridge makes the host's namespace, and connects it to the bridge by a link of that name.
func (c *cluster) joinBridge(h *host, link string) {
	c.scope.Must(os.WriteFile(h.namespace, nil, 0o600))
	c.mustRun("unshare", "--net="+h.namespace, "true")
	c.scope.Defer(func() error { return command("umount", h.namespace) })
	c.mustRun("ip", "link", "add", "name", link, "type", "veth", "peer", "name", "eth0", "netns", h.namespace)
	c.mustRun("ip", "link", "set", link, "master", "br0", "up")
	c.mustRun(h.inside("ip", "address", "add", h.ip+"/24", "dev", "eth0")...)
	c.mustRun(h.inside("ip", "link", "set", "eth0", "up")...)
	c.mustRun(h.inside("ip", "link", "set", "lo", "up")...)
	c.mustRun(h.inside("nft", firewall)...)
}

// Cut drops packets at both ends. The listening port tells which host has opened a connection.
func (c *cluster) Cut(from, to faults.Host) error {
	const rule = "add rule ip faults input ip saddr %s tcp %s " + listeningPorts + " drop"
	return errors.Join(
		command(to.(*host).inside("nft", fmt.Sprintf(rule, from.IP(), "dport"))...),
		command(from.(*host).inside("nft", fmt.Sprintf(rule, to.IP(), "sport"))...),
	)
}

func (c *cluster) Heal() (err error) {
	for _, h := range c.hosts {
		err = errors.Join(err, command(h.inside("nft", "flush chain ip faults input")...))
	}
	return err
}
