package main

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A pace sends messages at a fixed rate. A delay counts from when its message was due, so a broker that holds up
// the sender is charged for that too.
type pace struct {
	began    time.Time
	interval float64 // in nanoseconds
	delays   []time.Duration
}

func (t *turn) newPace() *pace {
	return &pace{interval: float64(time.Second) / t.rate, delays: make([]time.Duration, 1+int(t.rate*t.length.Seconds()))}
}

func (p *pace) count() int64 { return int64(len(p.delays)) }

func (p *pace) due(number int64) time.Duration { return time.Duration(float64(number) * p.interval) }

// run calls send with each number, when that is due.
func (p *pace) run(send func(number int64)) {
	p.began = time.Now()
	for number, now := int64(0), time.Duration(0); number < p.count(); number++ {
		for now < p.due(number) {
			now = time.Since(p.began)
			if left := p.due(number) - now; left > 0 {
				// The runtime's timers may take a millisecond. After a signal, the loop sleeps again.
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil)
			}
		}
		send(number)
	}
}

func (p *pace) arrived(number int64) { p.delays[number] = time.Since(p.began) - p.due(number) }

// timing adds to a check that it notes each message's delay.
func (p *pace) timing(inner check) check {
	return func(payload []byte) (bool, error) {
		done, err := inner(payload)
		if err == nil {
			p.arrived(numberIn(payload))
		}
		return done, err
	}
}

// publishAtPace measures the delays until receive, which was given p's timing, has the messages.
func (t *turn) publishAtPace(lib store, s setup, p *pace, receive func()) sample {
	measured := t.measure(func() int64 {
		wait := t.Go(receive)
		defer wait()
		ctx, payload := t.Context(), newPayload(s.size)
		p.run(func(number int64) {
			stamp(payload, number, number == p.count()-1)
			if err := lib.publish(ctx, payload); err != nil {
				t.Must(err)
			}
		})
		t.Must(lib.flush(ctx))
		return p.count()
	})
	return measured.withDelays(p.delays)
}

func pacedEndToEnd[L library](t *turn, lib L, s setup) sample {
	p := t.newPace()
	return t.publishAtPace(lib, s, p, lib.subscribe(p.timing(inOrder(s.size))))
}

func pacedWorking[L library](t *turn, lib L, s setup) sample {
	p := t.newPace()
	return t.publishAtPace(lib, s, p, lib.work(p.timing(onceEach(s.size, p.count()))))
}

// workingOverloaded finds the highest rate of a worker whose broker also has to store the jobs.
func workingOverloaded[L library](t *turn, lib L, s setup) sample {
	t.rate = 250_000
	return pacedWorking(t, lib, s)
}

// pacedWaiting gives each message to the next sender that is free.
func pacedWaiting[L store](t *turn, lib L, s setup) sample {
	p := t.newPace()
	due := make(chan int64, p.count())
	var senders, sent atomic.Int64
	return t.inEachSender(lib, s, func(send send) {
		if senders.Add(1) == int64(s.senders) { // The last one to start begins the pace.
			defer t.Go(func() {
				defer close(due)
				p.run(func(number int64) { due <- number })
			})()
		}
		ctx, payload := t.Context(), newPayload(s.size)
		for number := range due {
			stamp(payload, number, false)
			t.Must(send(ctx, payload))
			p.arrived(number)
			sent.Add(1)
		}
	}, &sent).withDelays(p.delays)
}
