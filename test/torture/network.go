package main

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/test/faults"
	"github.com/roq-go/roq/test/netns"
)

// Each host has a network namespace, on a bridge in the run's namespace. The clients are on the bridge, and
// no partition cuts them off: a deposed leader must not confirm even to those who can reach it.

const (
	// listeningPorts covers all of roqd's, and none that the kernel gives to outgoing connections.
	listeningPorts = "5000-7999"
	firewall       = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }"
)

// Cut drops packets at both ends. The listening port tells which host has opened a connection.
func (c *cluster) Cut(from, to faults.Host) error {
	const rule = "add rule ip faults input ip saddr %s tcp %s " + listeningPorts + " drop"
	return errors.Join(
		netns.Run(to.(*host).network.Inside("nft", fmt.Sprintf(rule, from.IP(), "dport"))...),
		netns.Run(from.(*host).network.Inside("nft", fmt.Sprintf(rule, to.IP(), "sport"))...),
	)
}

func (c *cluster) Heal() (err error) {
	for _, h := range c.hosts {
		err = errors.Join(err, netns.Run(h.network.Inside("nft", "flush chain ip faults input")...))
	}
	return err
}
