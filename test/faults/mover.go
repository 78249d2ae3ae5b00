package faults

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// mover is the operator of a keyed queue. It splits and merges, and aims a fault at each move.
type mover struct {
	injector
	keyed *keyedLoad
	// askers has a client for each GCM, which answers from its own state.
	askers []*client.Client
	// length follows how long a move takes: it shrinks when a fault comes too late, and else grows a little.
	length time.Duration
}

func (l *keyedLoad) newMover() *mover {
	m := &mover{injector: injector{load: l.load}, keyed: l, length: 20 * time.Millisecond}
	for _, gcm := range l.gcms() {
		asker, err := l.connect(l.scope.Context(), gcm)
		l.must(err)
		l.scope.Defer(asker.Close)
		m.askers = append(m.askers, asker)
	}
	return m
}

func (m *mover) moveAll(plan []plannedMove) {
	counts := &m.keyed.h.Moves
	counts.Struck = map[victim]int{}
	q := m.awaitRest(1, true)
	first := q.Keys.Version
	for i, p := range plan {
		m.currentFault = fmt.Sprintf("move %d of %d", i+1, len(plan))
		m.must(m.keyed.awaitRead(m.now() - mostLag))
		m.move(p, q, counts)
		q = m.awaitRest(p.exchanges, p.calm)
		counts.Finished = int(q.Keys.Version - first)
	}
	m.currentFault = ""
}

// move begins one move, and returns when its fault is over.
func (m *mover) move(p plannedMove, before bsonproto.Queue, counts *moveCounts) {
	gcm := m.gcmLeader()
	m.keyed.rush.begin(m.length)
	awaitCommand := m.scope.Go(func() { m.scaleTo(p.exchanges, p.choice) })
	defer awaitCommand()
	q := m.awaitMove(m.askers[gcm], before.Keys.Version)
	if p.kind == "" {
		return
	}
	m.keyed.rush.begin(m.length)
	hosts := m.aim(p, q, gcm)
	after := time.Duration(p.moment * float64(m.length))
	m.sleep(after)
	m.Logf("%s, to %d Exchanges, %+v: %s %v later, at the %s, hosts %v, %v, at %v", m.currentFault, p.exchanges, q.Keys.Move,
		p.kind, after.Round(10*time.Microsecond), p.victim, addresses(hosts), p.hold.Round(time.Millisecond), m.now().Round(time.Millisecond))
	counts.Faults++
	if m.strike(p.fault, hosts, before.Keys.Version) {
		counts.Struck[p.victim]++
	}
}

// strike injects a fault, and reports whether the move from a version of the map was still under way once it was in place.
func (m *mover) strike(f fault, hosts []Host, version int64) (underWay bool) {
	look := func() {
		q := m.newestQueue()
		underWay = q.Keys != nil && q.Keys.Version == version && q.Keys.Move != nil
	}
	// Firewall rules take longer to set than a move does, so the victim is paused until they are.
	isPaused := !m.isSimulated() && slices.Contains([]faultKind{isolate, split, cutOutgoing, cutIncoming}, f.kind)
	if isPaused {
		m.must(hosts[0].Freeze())
	}
	var awaitLook func()
	m.onHold = func() {
		awaitLook = m.scope.Go(look)
		if isPaused {
			m.must(hosts[0].Thaw())
		}
	}
	m.inject(f, hosts)
	if awaitLook == nil { // The fault has no moment at which it is in place.
		look()
		return underWay
	}
	awaitLook()
	if underWay {
		m.length = min(m.length*102/100, time.Second)
	} else {
		m.length = max(m.length*85/100, 5*time.Millisecond)
	}
	return underWay
}

// aim returns the hosts of a fault, with its victim first.
func (m *mover) aim(p plannedMove, q bsonproto.Queue, gcm int) []Host {
	name := q.Host
	if move := q.Keys.Move; move != nil && (p.victim == sourceLeader || p.victim == targetLeader) {
		id := map[victim]int{sourceLeader: move.Source, targetLeader: move.Target}[p.victim]
		name = q.Exchanges[slices.IndexFunc(q.Exchanges, func(x bsonproto.Exchange) bool { return x.ID == id })].Host
		m.keyed.update(func() { name = cmp.Or(m.keyed.leaders[id], name) })
	} else if p.victim == gcmLeader {
		name = m.hosts[gcm].IP()
	}
	hosts := []Host{m.hosts[slices.Index(addresses(m.hosts), name)]}
	for _, n := range p.order {
		if m.hosts[n] != hosts[0] {
			hosts = append(hosts, m.hosts[n])
		}
	}
	return hosts
}

// gcmLeader returns the index of the host whose GCM leads.
func (m *mover) gcmLeader() (index int) {
	m.await("the GCMs have a leader", func(ctx context.Context) error {
		members, err := m.client.GCMs(ctx)
		index = slices.IndexFunc(m.hosts, func(h Host) bool {
			return slices.ContainsFunc(members, func(g bsonproto.GCM) bool { return g.Role == "leader" && g.Host == h.IP() })
		})
		if err == nil && index < 0 {
			err = fmt.Errorf("they are %+v", members)
		}
		return err
	})
	return index
}

// newestQueue returns the latest description among those of the GCMs that answer soon. It is zero if none does.
func (m *mover) newestQueue() (newest bsonproto.Queue) {
	ctx, cancel := context.WithTimeout(m.scope.Context(), 200*time.Millisecond)
	defer cancel()
	answers := make([]bsonproto.Queue, len(m.askers))
	var asking sync.WaitGroup
	for i, asker := range m.askers {
		asking.Go(func() { answers[i], _ = asker.Queue(ctx, queueName) }) // A fault may have struck this one.
	}
	asking.Wait()
	return slices.MaxFunc(answers, func(a, b bsonproto.Queue) int { return cmp.Compare(a.Revision, b.Revision) })
}

// scaleTo adds or removes Exchanges until so many are to have keys. A command with an unknown outcome may take effect
// late, so there may be more to do than one step.
func (m *mover) scaleTo(count, choice int) {
	m.await("the queue is scaled", func(ctx context.Context) error {
		q := m.newestQueue()
		if q.Keys == nil {
			return client.ErrNoGCM
		}
		return m.stepTo(ctx, q, count, choice)
	})
}

func (m *mover) stepTo(ctx context.Context, q bsonproto.Queue, count, choice int) error {
	switch open := openExchanges(q); {
	case len(open) < count:
		return m.client.AddExchange(ctx, queueName, "")
	case len(open) > count:
		return m.client.RemoveExchange(ctx, queueName, open[choice%len(open)].ID)
	}
	return nil
}

func openExchanges(q bsonproto.Queue) []bsonproto.Exchange {
	return slices.DeleteFunc(unsealed(q), func(x bsonproto.Exchange) bool { return x.State == bsonproto.ExchangeRetiring })
}

// awaitMove returns the first description in which the move from a version of the map has begun.
func (m *mover) awaitMove(asker *client.Client, version int64) bsonproto.Queue {
	ctx, cancel := context.WithTimeout(m.scope.Context(), awaitLimit)
	defer cancel()
	for began := time.Now(); ; m.sleep(time.Since(began) / 8) {
		q, err := asker.Queue(ctx, queueName)
		if err == nil && (q.Keys.Version > version || q.Keys.Version == version && q.Keys.Move != nil) {
			return q
		}
		if ctx.Err() != nil {
			m.scope.Fatalf("no move has begun: %+v, %v", q, err)
		}
	}
}

// awaitRest waits until so many Exchanges have the keys, and with healthy also until the queue is that.
func (m *mover) awaitRest(count int, healthy bool) (q bsonproto.Queue) {
	m.await("the keys are at rest", func(ctx context.Context) error {
		q = m.newestQueue()
		switch {
		case q.Keys == nil:
			return client.ErrNoGCM
		case q.Keys.Move != nil || len(q.Keys.Homes) != len(openExchanges(q)):
			return fmt.Errorf("they are %+v with the move %+v, in %+v", q.Keys.Homes, q.Keys.Move, q.Exchanges)
		case len(q.Keys.Homes) != count:
			return fmt.Errorf("they are on %d Exchanges: %w", len(q.Keys.Homes), m.stepTo(ctx, q, count, 0))
		case healthy && q.Health != bsonproto.HealthOK:
			return fmt.Errorf("the queue is %s: %s", q.Health, q.Reason)
		}
		return nil
	})
	return q
}
