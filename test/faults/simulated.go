package faults

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/roq-go/roq/client"
)

const (
	// longWait passes every ten-minute window, such as the one in which an Exchange remembers a publisher.
	longWait = 11 * time.Minute
	// clockLeap passes the default age limit of a queue.
	clockLeap = 30 * 24 * time.Hour
)

// injectSimulated carries out the faults that only a [SimulatedHost] can suffer.
func (in *injector) injectSimulated(f fault, hosts []Host) {
	random := rand.New(rand.NewPCG(uint64(f.choice), 0))
	switch first := hosts[0].(SimulatedHost); f.kind {
	case cutPower:
		hosts = hosts[:[]int{1, 1, 2, HostCount}[f.choice%4]]
		for _, h := range hosts {
			h.(SimulatedHost).CutPower(random)
		}
		in.hold(f.hold)
		in.each(hosts, Host.Start)
	case delay:
		first.Delay(time.Duration(random.IntN(400)) * time.Millisecond)
		in.hold(3 * f.hold)
		in.must(in.Heal())
	case stepClock:
		began, step := in.now(), time.Duration(random.IntN(20_000)-10_000)*time.Millisecond
		in.stepClocks(hosts[:1], step, f.hold)
		in.clockSteps = append(in.clockSteps, clockStep{span{began, in.now()}, step})
	case setClockBack:
		in.setClocksBack(f, hosts)
	case leapClock:
		in.awaitHealed()
		// Only a leader's clock decides what has expired, so half of the leaps strike all hosts.
		hosts = hosts[:[]int{1, 2, HostCount, HostCount}[f.choice%4]]
		in.whileIdle(func() { in.leapClocks(hosts, 10*f.hold) })
	case longOutage:
		in.awaitHealed()
		in.whileDead(func() { in.whileIdle(func() { in.sleep(longWait) }) }, first)
	default:
		in.must(errors.New("no such fault"))
	}
}

// stepClocks moves the hosts' wall clocks, and after hold moves them back.
func (in *injector) stepClocks(hosts []Host, step, hold time.Duration) {
	stepAll(hosts, step)
	in.sleep(hold)
	stepAll(hosts, -step)
}

func stepAll(hosts []Host, step time.Duration) {
	for _, h := range hosts {
		h.(SimulatedHost).StepClock(step)
	}
}

// setClocksBack fails the run unless the jobs that wait for a retry get it, also from a new leader.
func (in *injector) setClocksBack(f fault, hosts []Host) {
	leader := in.leader(f.choice)
	if f.choice%2 == 0 { // The next leader's clock is then an hour behind the last one's.
		hosts = in.without(leader)
	}
	began := in.now()
	stepAll(hosts, -time.Hour)
	if f.choice%4 != 1 {
		in.restart(leader)
	}
	in.sleep(f.hold)
	in.whileIdle(func() { stepAll(hosts, time.Hour) })
	in.clockSteps = append(in.clockSteps, clockStep{span{began, in.now()}, -time.Hour})
}

// leapClocks fails the run if a leap past the age limit makes an idle queue delete messages.
func (in *injector) leapClocks(hosts []Host, hold time.Duration) {
	in.sleep(2 * time.Second) // Retention by size catches up.
	before := in.firstOffsets()
	in.stepClocks(hosts, clockLeap, hold)
	for epoch, offset := range in.firstOffsets() {
		if offset != before[epoch] {
			in.scope.Fatalf("the Exchange of epoch %d began after offset %d, and now begins after %d", epoch, before[epoch], offset)
		}
	}
}

// firstOffsets returns, by epoch, the offset after which a replay begins.
func (c *cluster) firstOffsets() map[int64]int64 {
	sub := c.subscribe("a look at the queue's start", client.SubscriberConfig{From: client.FromStart})
	defer sub.Close()
	return c.offsetsOf(sub.Position())
}

// whileIdle pauses the clients, and runs do once the jobs that they have made are done.
func (in *injector) whileIdle(do func()) {
	in.steerer.stop()
	defer in.publishingPaused.hold()()
	in.must(in.awaitDelayed())
	for _, w := range []*workers{in.packers, in.auditors} {
		_, err := w.awaitNoJobs()
		in.must(err)
	}
	defer in.workersPaused.hold()()
	do()
	in.steerer.start()
}
