package faults

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/storage/vfs"
)

const mostExchanges = 3

// injector carries out faults, one at a time. Most follow at once on the last, and so strike a
// cluster that is still recovering.
type injector struct {
	*load
	// flipped is the last damage done. The cluster has not healed for as long as that is on the disk.
	flipped *damage
	// pauses has, for each single kill, the longest time without a confirm.
	pauses []time.Duration
	// The last of disturbances ends at forever, for as long as it goes on.
	disturbances []span
	clockSteps   []clockStep
	// onHold, if set, is called when a fault that lasts for a while is in place.
	onHold func()
}

// hold lets a fault that is in place last for so long.
func (in *injector) hold(d time.Duration) {
	if in.onHold != nil {
		in.onHold()
	}
	in.sleep(d)
}

func (in *injector) injectAll(faults []fault) {
	for i, f := range faults {
		_ = in.noteRepair() // A fault that needs the repair waits for it.
		var hosts []Host
		for _, n := range f.order {
			hosts = append(hosts, in.hosts[n])
		}
		in.currentFault = fmt.Sprintf("fault %d of %d: %s", i+1, len(faults), f.kind)
		if f.calm {
			in.awaitCalm()
		} else if !in.isDisturbed() {
			in.disturbances = append(in.disturbances, span{in.now(), forever})
		}
		in.Logf("%s, hosts %v, %v, calm %v, at %v", in.currentFault, addresses(hosts), f.hold, f.calm, in.now().Round(time.Millisecond))
		in.inject(f, hosts)
		in.sleep(f.rest)
		if f.calm { // The next fault must not excuse what this one has done.
			in.awaitHealed()
			in.sleep(recordLag)
		}
	}
	in.currentFault = ""
	slices.Sort(in.pauses)
	if len(in.pauses) > 0 {
		in.Logf("pauses in confirms over %d single kills: median %v, longest %v",
			len(in.pauses), in.pauses[len(in.pauses)/2], slices.Max(in.pauses))
	}
}

func (in *injector) isDisturbed() bool {
	return len(in.disturbances) > 0 && in.disturbances[len(in.disturbances)-1].Ended == forever
}

// awaitCalm returns when no earlier fault can be the cause of what happens to a job.
func (in *injector) awaitCalm() {
	in.awaitHealed()
	if in.isDisturbed() {
		in.disturbances[len(in.disturbances)-1].Ended = in.now()
		in.sleep(aftermath + time.Second)
	}
}

func (in *injector) inject(f fault, hosts []Host) {
	hold := func() { in.hold(f.hold) }
	switch first := hosts[0]; f.kind {
	case kill:
		in.killAndTime(first)
	case killOne:
		in.whileDead(hold, first)
	case killTwo:
		in.whileDead(hold, hosts[:2]...)
	case killAll:
		in.killAndStart(hosts...)
	case freeze:
		in.must(first.Freeze())
		hold()
		in.must(first.Thaw())
	case isolate:
		in.whileCut(hold, hosts[:1], hosts[1:], bothWays)
	case split:
		in.whileCut(hold, hosts[:2], hosts[2:], bothWays)
	case cutOutgoing:
		in.whileCut(hold, hosts[:1], hosts[1:], oneWay)
	case cutIncoming:
		in.whileCut(hold, hosts[1:], hosts[:1], oneWay)
	case killLeader:
		in.killLeader(f.choice)
	case restart:
		in.restart(first)
	case restartLeader:
		in.restart(in.leader(f.choice))
	case flip:
		in.loseData(first, func() { in.flipAny(first, f.choice) })
	case wipeDisk:
		in.loseData(first, func() { in.wipe(first) })
	case damageLeader, damageFollower, damageAndRestart, damageAndWipe:
		in.damageOld(f)
	case fillOne:
		defer in.fillDisk(first)()
		if f.choice%2 != 0 {
			in.Logf("  restarting it meanwhile")
			in.killAndStart(first)
		}
		hold()
	case fillSeveral:
		full := hosts[:HostCount-f.choice%(HostCount-1)]
		for _, h := range full {
			defer in.fillDisk(h)()
		}
		if len(full) > 2 { // With only two, an Exchange may still have a majority with room.
			in.awaitRefusal()
		}
		hold()
	case scale:
		in.scale(f.choice)
	case replicate:
		in.changeReplicas()
	case drain:
		in.await("the drain begins", func(ctx context.Context) error { return in.client.DrainHost(ctx, first.IP()) })
		hold()
		in.await("the host is resumed", func(ctx context.Context) error { return in.client.ResumeHost(ctx, first.IP()) })
	default:
		in.injectSimulated(f, hosts)
	}
}

const oneWay, bothWays = false, true

// cut keeps the hosts in from from reaching those in to, and with andBack also the reverse.
func (in *injector) cut(from, to []Host, andBack bool) {
	for _, a := range from {
		for _, b := range to {
			in.must(in.Cut(a, b))
			if andBack {
				in.must(in.Cut(b, a))
			}
		}
	}
}

func (in *injector) whileCut(do func(), from, to []Host, andBack bool) {
	in.cut(from, to, andBack)
	do()
	in.must(in.Heal())
}

func (in *injector) each(hosts []Host, do func(Host) error) {
	for _, h := range hosts {
		in.must(do(h))
	}
}

func (in *injector) whileDead(do func(), hosts ...Host) {
	in.each(hosts, Host.Kill)
	do()
	in.each(hosts, Host.Start)
}

func (in *injector) killAndStart(hosts ...Host) { in.whileDead(func() {}, hosts...) }

func (in *injector) restart(h Host) {
	in.must(h.ShutDown())
	in.must(h.Start())
}

func (in *injector) wipe(h Host) { in.must(vfs.RemoveAll(h.Data())) }

func (in *injector) fillDisk(h Host) (release func()) {
	free, err := h.FillDisk(in.scope.Context())
	in.must(err)
	in.Logf("  the disk of %s is full", h.IP())
	return func() { in.must(free()) }
}

func (in *injector) awaitHealed() {
	in.await("the cluster has healed", func(ctx context.Context) error {
		if err := in.checkHealth(ctx); err != nil || in.flipped == nil {
			return err
		}
		if err := in.checkRepaired(ctx); err != nil {
			return err
		}
		return in.checkHealth(ctx) // The damage may have gone with its whole replica.
	})
}

// killAndTime keeps the host down until confirms flow, so that its return cannot shorten the pause.
func (in *injector) killAndTime(h Host) {
	in.awaitHealed()
	in.must(in.awaitConfirms(awaitLimit))
	in.resetLongestPause()
	in.whileDead(func() {
		in.must(in.awaitConfirms(awaitLimit))
		longest := in.resetLongestPause().Round(time.Millisecond)
		in.pauses = append(in.pauses, longest)
		in.Logf("  confirms paused for %v", longest)
	}, h)
}

// leader returns the host that leads one of the Exchanges, once the cluster has healed.
func (in *injector) leader(choice int) Host {
	in.awaitHealed()
	in.must(in.awaitConfirms(awaitLimit))
	q, err := in.client.Queue(in.scope.Context(), queueName)
	in.must(err)
	open := unsealed(q)
	name := open[choice%len(open)].Host
	in.Logf("  the leader is %s", name)
	return in.hosts[slices.Index(addresses(in.hosts), name)]
}

// killLeader lets a leader accept messages that it cannot replicate, and keeps it dead until another leads.
func (in *injector) killLeader(choice int) {
	leader := in.leader(choice)
	in.cut([]Host{leader}, in.without(leader), bothWays)
	in.sleep(400 * time.Millisecond)
	in.whileDead(func() {
		const twoElections = 3 * time.Second
		if err := in.awaitConfirms(twoElections); err != nil {
			in.Logf("  %v", err) // This is no failure yet: the checker says whether anything was lost.
		}
		in.must(in.Heal())
	}, leader)
}

// loseData first waits until all earlier damage is repaired, so that only a minority ever lacks anything.
func (in *injector) loseData(h Host, destroy func()) {
	in.awaitHealed()
	in.whileDead(destroy, h)
}

func unsealed(q bsonproto.Queue) []bsonproto.Exchange {
	return slices.DeleteFunc(slices.Clone(q.Exchanges), func(x bsonproto.Exchange) bool { return x.State == bsonproto.ExchangeSealed })
}

// awaitWithQueue is [cluster.await] for a step that needs the queue's current description.
func (in *injector) awaitWithQueue(what string, step func(context.Context, bsonproto.Queue) error) {
	in.await(what, func(ctx context.Context) error {
		q, err := in.client.Queue(ctx, queueName)
		if err != nil {
			return err
		}
		return step(ctx, q)
	})
}

func (in *injector) scale(choice int) {
	in.awaitWithQueue("the queue is scaled", func(ctx context.Context, q bsonproto.Queue) error {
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
func (in *injector) changeReplicas() {
	in.awaitWithQueue("the replicas are set", func(ctx context.Context, q bsonproto.Queue) error {
		replicas := 3
		if q.Storage.Replicas == 3 {
			replicas = 4
		}
		return in.client.SetStorage(ctx, queueName, bsonproto.Storage{Replicas: replicas})
	})
}
