// Package testcluster starts real RoQ clusters for tests, on free loopback ports: inside the test
// binary, or as roqd processes that can be killed and frozen. Whatever it starts ends with the test.
package testcluster

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/address"
	"github.com/roq-go/roq/internal/node"
)

// Options describe a cluster. The zero value is one node inside the test binary.
type Options struct {
	// Hosts is at least 1. Node 0 also runs the GCM.
	Hosts int
	// SeparateGCM runs the GCM on one more node, which has no host.
	SeparateGCM bool
	// Processes runs each node as a roqd.
	Processes bool
	// Configure changes the options of node i before it starts. A separate GCM's i is -1.
	Configure func(i int, o *node.Options)
}

// Cluster is a running cluster. Its methods, and those of its nodes, fail the test on any error.
type Cluster struct {
	t     testing.TB
	gcm   *Node
	hosts []*Node

	mu     sync.Mutex
	client *client.Client
}

// Start returns a cluster whose hosts are all up. The nodes' logs are printed if the test fails.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	first := 0
	if options.SeparateGCM {
		first = -1
	}
	var nodes []*Node
	for i := first; i < max(options.Hosts, 1); i++ {
		n := &Node{cluster: c, t: t, options: NodeOptions(t), asProcess: options.Processes}
		n.options.NoHost = i < 0
		if i == first {
			c.gcm = n
		} else {
			n.options.GCM = c.GCM()
		}
		if options.Configure != nil {
			options.Configure(i, &n.options)
		}
		nodes = append(nodes, n)
	}
	c.hosts = nodes[-first:]

	t.Cleanup(func() { c.stop(nodes) })
	for _, n := range nodes {
		n.Start()
	}
	return c
}

// stop ends the client, then the hosts, then the GCM.
func (c *Cluster) stop(nodes []*Node) {
	for _, n := range nodes {
		if n.frozen {
			n.Thaw()
		}
	}
	if c.client != nil {
		if err := c.client.Close(); err != nil {
			c.t.Logf("closing the cluster's client: %v", err) // expected, of a test that took a host away
		}
	}
	for _, n := range slices.Backward(nodes) {
		n.Stop()
	}
	if c.t.Failed() {
		for _, n := range nodes {
			c.t.Logf("log of %s:\n%s", n.Name(), n.Log())
		}
	}
}

// GCM returns the "host:port" of the lookup port.
func (c *Cluster) GCM() string { return c.gcmPort(c.gcm.options.LookupPort) }

// AdminAddr returns the "host:port" of the admin port.
func (c *Cluster) AdminAddr() string { return c.gcmPort(c.gcm.options.AdminPort) }

// TopologyAddr returns the "host:port" of the topology broadcast.
func (c *Cluster) TopologyAddr() string { return c.gcmPort(c.gcm.options.TopologyPort) }

func (c *Cluster) gcmPort(port int) string {
	return address.Join(c.gcm.options.Listen, port+c.gcm.options.PortOffset)
}

// Node returns host i, counted from 0.
func (c *Cluster) Node(i int) *Node { return c.hosts[i] }

// GCMNode returns the node that runs the GCM.
func (c *Cluster) GCMNode() *Node { return c.gcm }

// Client returns the cluster's one shared client, which connects at the first call.
func (c *Cluster) Client() *client.Client {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client == nil {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		connected, err := client.Connect(ctx, c.GCM())
		if err != nil {
			c.t.Fatalf("connecting to the cluster: %v", err)
		}
		c.client = connected
	}
	return c.client
}
