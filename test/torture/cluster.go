package main

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/test/faults"
	"github.com/roq-go/roq/test/netns"
)

// cluster is a [faults.Cluster] of roqd processes. It is secured, so that the faults strike TLS too.
type cluster struct {
	scope *testkit.Scope
	nodes *testkit.Cluster
	hosts []*host
}

// host is a [faults.Host] with a network namespace and a file system of its own.
type host struct {
	*testkit.Node
	cluster *cluster
	network *netns.Host
	// disk is the path at which that file system is mounted.
	disk string
}

// startCluster keeps the hosts' disks in dir, and at the end their logs.
func startCluster(s *testkit.Scope, roqd, dir string) *cluster {
	c := &cluster{scope: s}
	var ips []string
	for _, network := range netns.NewHosts(s, faults.HostCount) {
		h := &host{cluster: c, network: network, disk: filepath.Join(dir, network.IP+diskSuffix)}
		c.mountDisk(h)
		s.Must(netns.Run(network.Inside("nft", firewall)...))
		c.hosts, ips = append(c.hosts, h), append(ips, network.IP)
	}
	c.nodes = testkit.Start(s, testkit.Options{
		Hosts: faults.HostCount, GCMs: faults.GCMCount, Addresses: ips, Secure: true,
		Processes: true, Program: roqd, KillAtEnd: true,
		Prefix: func(i int) []string { return c.hosts[i].network.Inside() },
		Configure: func(i int, o *settings.Options) {
			o.DataDir, o.DiskReserve = filepath.Join(c.hosts[i].disk, dataDirName), diskReserve
			o.RebuildAfter, o.FoundAfter = 2*time.Second, settings.Defaults().FoundAfter
		},
	})
	for i, h := range c.hosts {
		h.Node = c.nodes.Node(i)
		s.Defer(func() error { return os.WriteFile(filepath.Join(dir, h.network.IP+".log"), []byte(h.Log()), 0o600) })
	}
	return c
}

// try calls step unless a roqd has ended by itself. A failure of the harness ends only the goroutine
// of step, so that the run still gets to check what it has recorded.
func (c *cluster) try(step func()) error {
	for _, h := range c.hosts {
		if err := h.CheckAlive(); err != nil {
			return err
		}
	}
	var goroutine sync.WaitGroup
	goroutine.Go(step)
	goroutine.Wait()
	if c.scope.Failed() {
		return errors.New("the harness has failed")
	}
	return nil
}

func (c *cluster) Stop() error                 { return c.try(c.nodes.StopAll) }
func (c *cluster) ClientConfig() client.Config { return c.nodes.ClientConfig() }

func (c *cluster) Hosts() (all []faults.Host) {
	for _, h := range c.hosts {
		all = append(all, h)
	}
	return all
}

func (h *host) IP() string             { return h.network.IP }
func (h *host) Start() error           { return h.cluster.try(h.Launch) }
func (h *host) Kill() error            { return h.cluster.try(h.Node.Kill) }
func (h *host) ShutDown() error        { return h.cluster.try(h.Stop) }
func (h *host) Freeze() error          { return h.cluster.try(h.Node.Freeze) }
func (h *host) Thaw() error            { return h.cluster.try(h.Node.Thaw) }
func (h *host) Data() (vfs.FS, string) { return vfs.OS(), h.Options().DataDir }
