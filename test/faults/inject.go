package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
)

const mostExchanges = 3

// injector carries out faults, one at a time. Most follow at once on the last, and so strike a
// cluster that is still recovering.
type injector struct {
	*cluster
	load *load
	// flipped is the last damage done, which counts as unhealed for as long as it is on the disk.
	flipped *damage
	pauses  []time.Duration
}

func (in *injector) injectAll(ctx context.Context, faults []fault) error {
	for i, f := range faults {
		_ = in.noteRepair() // a fault that needs the repair waits for it
		var hosts []Host
		for _, n := range f.order {
			hosts = append(hosts, in.hosts[n])
		}
		in.Logf("fault %d of %d: %s, hosts %v, %v", i+1, len(faults), f.kind, addresses(hosts), f.hold)
		if err := errors.Join(in.inject(ctx, f, hosts), clock.Sleep(ctx, f.rest)); err != nil {
			return fmt.Errorf("fault %d (%s): %w", i+1, f.kind, err)
		}
	}
	slices.Sort(in.pauses)
	if len(in.pauses) > 0 {
		in.Logf("pauses in confirms over %d single kills: median %v, longest %v",
			len(in.pauses), in.pauses[len(in.pauses)/2], slices.Max(in.pauses))
	}
	return nil
}

func (in *injector) inject(ctx context.Context, f fault, hosts []Host) error {
	hold := func() error { return clock.Sleep(ctx, f.hold) }
	partition := func(from, to []Host, oneWay bool) error {
		return errors.Join(in.cut(from, to, oneWay), hold(), in.Heal())
	}
	switch first := hosts[0]; f.kind {
	case kill:
		return in.killAndTime(ctx, first)
	case killTwo:
		return whileDead(hosts[:2], hold)
	case killAll:
		return whileDead(hosts, func() error { return nil })
	case freeze:
		return errors.Join(first.Freeze(), hold(), first.Thaw())
	case isolate:
		return partition(hosts[:1], hosts[1:], false)
	case split:
		return partition(hosts[:2], hosts[2:], false)
	case mute:
		return partition(hosts[:1], hosts[1:], true)
	case deafen:
		return partition(hosts[1:], hosts[:1], true)
	case depose:
		return in.depose(ctx, f.choice)
	case flip:
		return in.loseData(ctx, first, func() error { return in.flipAny(first, f.choice) })
	case wipeDisk:
		return in.loseData(ctx, first, func() error { return wipe(first) })
	case damageLeader, damageFollower, damageAndRestart, damageAndWipe:
		return in.damageOld(ctx, f)
	case fillOne:
		return in.whileFull(ctx, hosts[:1], func() error {
			if f.choice%2 == 0 {
				return hold()
			}
			in.Logf("  restarting it meanwhile")
			return errors.Join(whileDead(hosts[:1], func() error { return nil }), hold())
		})
	case fillSeveral:
		full := hosts[:HostCount-f.choice%(HostCount-1)]
		return in.whileFull(ctx, full, func() error {
			if len(full) == 2 { // An Exchange may still have a majority with room.
				return hold()
			}
			return errors.Join(in.load.awaitRefusal(ctx), hold())
		})
	case scale:
		return in.scale(ctx, f.choice)
	case replicate:
		return in.changeReplicas(ctx)
	case drain:
		return errors.Join(
			await(ctx, "the drain begins", func(ctx context.Context) error { return in.setDraining(ctx, first, true) }),
			hold(),
			await(ctx, "the host is resumed", func(ctx context.Context) error { return in.setDraining(ctx, first, false) }),
		)
	}
	return in.injectSimulated(ctx, f, hosts)
}

// cut keeps from from reaching to, and unless it is oneWay also the reverse.
func (in *injector) cut(from, to []Host, oneWay bool) (err error) {
	for _, a := range from {
		for _, b := range to {
			err = errors.Join(err, in.Cut(a, b))
			if !oneWay {
				err = errors.Join(err, in.Cut(b, a))
			}
		}
	}
	return err
}

func each(hosts []Host, do func(Host) error) (err error) {
	for _, h := range hosts {
		err = errors.Join(err, do(h))
	}
	return err
}

func whileDead(hosts []Host, do func() error) error {
	if err := each(hosts, Host.Kill); err != nil {
		return err
	}
	return errors.Join(do(), each(hosts, Host.Start))
}

func (in *injector) whileFull(ctx context.Context, hosts []Host, do func() error) error {
	if len(hosts) == 0 {
		return do()
	}
	release, err := hosts[0].FillDisk(ctx)
	if err != nil {
		return err
	}
	in.Logf("  the disk of %s is full", hosts[0].IP())
	return errors.Join(in.whileFull(ctx, hosts[1:], do), release())
}

func (in *injector) awaitHealed(ctx context.Context) error {
	return await(ctx, "the cluster has healed", func(ctx context.Context) error {
		if err := in.checkHealth(ctx); err != nil {
			return err
		}
		if in.flipped == nil {
			return nil
		}
		if err := in.checkRepaired(ctx); err != nil {
			return err
		}
		return in.checkHealth(ctx) // The damage may have gone with its whole replica.
	})
}

func (in *injector) awaitCalm(ctx context.Context) error {
	if err := in.awaitHealed(ctx); err != nil {
		return err
	}
	return in.load.awaitConfirms(ctx)
}

// killAndTime keeps the host down until confirms flow, so that its return cannot shorten the pause.
func (in *injector) killAndTime(ctx context.Context, h Host) error {
	if err := in.awaitCalm(ctx); err != nil {
		return err
	}
	in.load.takeLongestPause()
	return whileDead([]Host{h}, func() error {
		err := in.load.awaitConfirms(ctx)
		longest := in.load.takeLongestPause().Round(time.Millisecond)
		in.pauses = append(in.pauses, longest)
		in.Logf("  confirms paused for %v", longest)
		return err
	})
}

// depose lets a leader take messages that it cannot replicate, and keeps it dead until another leads.
func (in *injector) depose(ctx context.Context, choice int) error {
	if err := in.awaitCalm(ctx); err != nil {
		return err
	}
	q, err := in.client.Queue(ctx, queueName)
	if err != nil {
		return err
	}
	open := unsealed(q)
	name := open[choice%len(open)].Host
	leader := in.hosts[slices.Index(addresses(in.hosts), name)]
	in.Logf("  the leader is %s", name)
	if err := in.cut([]Host{leader}, in.without(leader), false); err != nil {
		return err
	}
	time.Sleep(400 * time.Millisecond)
	return whileDead([]Host{leader}, func() error {
		const twoElections = 3 * time.Second
		electing, cancel := context.WithTimeout(ctx, twoElections)
		defer cancel()
		if err := in.load.awaitConfirms(electing); err != nil {
			in.Logf("  %v", err) // no failure yet: the checker says whether anything was lost
		}
		return in.Heal()
	})
}

// loseData waits until all earlier damage is made good, so that only a minority ever lacks anything.
func (in *injector) loseData(ctx context.Context, h Host, harm func() error) error {
	if err := in.awaitHealed(ctx); err != nil {
		return err
	}
	return whileDead([]Host{h}, harm)
}

func unsealed(q bsonproto.Queue) []bsonproto.Exchange {
	return slices.DeleteFunc(slices.Clone(q.Exchanges), func(x bsonproto.Exchange) bool { return x.State == bsonproto.ExchangeSealed })
}

func (in *injector) scale(ctx context.Context, choice int) error {
	return await(ctx, "the queue is scaled", func(ctx context.Context) error {
		q, err := in.client.Queue(ctx, queueName)
		if err != nil {
			return err
		}
		open := unsealed(q)
		if len(open) == 1 || len(open) < mostExchanges && choice%2 == 0 {
			in.Logf("  adding an Exchange")
			return in.client.AddExchange(ctx, queueName, "")
		}
		id := open[choice/2%len(open)].ID
		in.Logf("  removing the Exchange %d", id)
		return in.client.RemoveExchange(ctx, queueName, id)
	})
}

// changeReplicas goes between three and four. With fewer, one lost disk would be a lost majority.
func (in *injector) changeReplicas(ctx context.Context) error {
	return await(ctx, "the replicas are set", func(ctx context.Context) error {
		q, err := in.client.Queue(ctx, queueName)
		if err != nil {
			return err
		}
		replicas := 3
		if q.Storage.Replicas == 3 {
			replicas = 4
		}
		return in.client.SetStorage(ctx, queueName, bsonproto.Storage{Replicas: replicas})
	})
}

func (in *injector) setDraining(ctx context.Context, h Host, draining bool) error {
	if draining {
		return in.client.DrainHost(ctx, h.IP())
	}
	return in.client.ResumeHost(ctx, h.IP())
}
