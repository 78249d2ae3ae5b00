package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/testkit"
)

// checkHealth says why the cluster could not yet afford to lose a disk, or returns nil.
func (c *cluster) checkHealth(ctx context.Context) error {
	if err := c.checkHosts(ctx); err != nil {
		return err
	}
	return errors.Join(c.checkQueue(ctx, queueName), c.checkQueue(ctx, deadQueueName))
}

func (c *cluster) checkQueue(ctx context.Context, name string) error {
	q, err := c.client.Queue(ctx, name)
	if err != nil {
		return err
	}
	if q.Health != bsonproto.HealthOK {
		return fmt.Errorf("the queue %s is %s: %s", name, q.Health, q.Reason)
	}
	for _, x := range q.Exchanges {
		voteless := func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting }
		if len(x.Replicas) != q.Storage.Replicas || slices.ContainsFunc(x.Replicas, voteless) {
			return fmt.Errorf("the Exchange %d should have %d voting replicas, and has %v", x.ID, q.Storage.Replicas, x.Replicas)
		}
	}
	// Until the GCM notices, a replica on a wiped disk is still listed as voting.
	_, err = c.replicaDirs(name)
	return err
}

func (c *cluster) checkHosts(ctx context.Context) error {
	for _, h := range c.hosts {
		if err := errors.Join(h.CheckAlive(), c.checkReady(ctx, h)); err != nil {
			return err
		}
	}
	// Each GCM is asked, since at first only the one that has lost its log knows of that.
	for _, gcm := range c.gcms() {
		if err := c.checkGCM(ctx, gcm); err != nil {
			return fmt.Errorf("the GCM %s: %w", gcm, err)
		}
	}
	return nil
}

func (c *cluster) checkReady(ctx context.Context, h Host) error {
	config, scheme := c.ClientConfig(), "http://"
	if config.Credentials != nil {
		scheme = "https://"
	}
	_, err := testkit.Get(ctx, config, scheme+h.IP()+":5080/readyz")
	return err
}

func (c *cluster) checkGCM(ctx context.Context, address string) error {
	asker, err := c.connect(ctx, address)
	if err != nil {
		return err
	}
	defer asker.Close()
	members, err := asker.GCMs(ctx)
	if err != nil {
		return err
	}
	roles := map[string]int{}
	for _, m := range members {
		roles[m.Role]++
	}
	if len(members) != GCMCount || roles["leader"] != 1 || roles["voter"] != GCMCount-1 {
		return fmt.Errorf("its members are %v", members)
	}
	hosts, err := asker.Hosts(ctx)
	if err != nil {
		return err
	}
	hosts = slices.DeleteFunc(hosts, func(h bsonproto.Host) bool { return h.State != bsonproto.HostUp })
	if len(hosts) != HostCount {
		return fmt.Errorf("%d hosts are up", len(hosts))
	}
	return nil
}
