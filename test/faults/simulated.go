package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/roq-go/roq/internal/clock"
)

const (
	// longWait passes every ten-minute window, such as the one in which an Exchange remembers a publisher.
	longWait = 11 * time.Minute
	// clockLeap passes the default age limit of a queue.
	clockLeap = 30 * 24 * time.Hour
)

// injectSimulated carries out the faults that only a [SimulatedHost] can suffer.
func (in *injector) injectSimulated(ctx context.Context, f fault, hosts []Host) error {
	random := rand.New(rand.NewPCG(uint64(f.choice), 0))
	switch first := hosts[0].(SimulatedHost); f.kind {
	case cutPower:
		hosts = hosts[:[]int{1, 1, 2, HostCount}[f.choice%4]]
		for _, h := range hosts {
			h.(SimulatedHost).CutPower(random)
		}
		return errors.Join(clock.Sleep(ctx, f.hold), each(hosts, Host.Start))
	case restart:
		first.ShutDown()
		return first.Start()
	case delay:
		first.Delay(time.Duration(random.IntN(400)) * time.Millisecond)
		return errors.Join(clock.Sleep(ctx, 3*f.hold), in.Heal())
	case stepClock:
		step := time.Duration(random.IntN(20_000)-10_000) * time.Millisecond
		first.StepClock(step)
		defer first.StepClock(-step)
		return clock.Sleep(ctx, f.hold)
	case leapClock:
		return in.whileIdle(ctx, func() error {
			for _, h := range hosts[:1+f.choice%HostCount] {
				h.(SimulatedHost).StepClock(clockLeap)
				defer h.(SimulatedHost).StepClock(-clockLeap)
			}
			return clock.Sleep(ctx, 10*f.hold)
		})
	case longOutage:
		if err := in.awaitHealed(ctx); err != nil {
			return err
		}
		return whileDead(hosts[:1], func() error {
			return in.whileIdle(ctx, func() error { return clock.Sleep(ctx, longWait) })
		})
	}
	return errors.New("no such fault")
}

// whileIdle pauses the clients, and runs do once the jobs that they have made are done.
func (in *injector) whileIdle(ctx context.Context, do func() error) error {
	defer in.load.publishingPaused.hold()()
	if err := await(ctx, "the group has no job left", in.checkNoJobs); err != nil {
		return err
	}
	defer in.load.workersPaused.hold()()
	return do()
}
