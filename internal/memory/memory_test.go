package memory

import (
	"context"
	"errors"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const message = 16 << 20

func newBudget() *Budget { return NewBudget(1<<30, message) }

func (b *Budget) held() int64 { return b.Shared() - b.Free() }

// queue puts a lease in line, unless it fits at once, and returns without waiting.
func queue(l *Lease, size int) (granted bool) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return l.Wait(ended, size) == nil
}

// exhaust takes all that a pool will give in buffers of a size.
func exhaust(p *Pool, size int) (leases []*Lease) {
	for l := new(p.Lease()); l.Try(size); l = new(p.Lease()) {
		leases = append(leases, l)
	}
	return leases
}

func TestEveryStepCanMoveWhateverTheOthersHold(t *testing.T) {
	t.Parallel()
	for use := range steps {
		b := newBudget()
		for other := range steps {
			if other != use {
				exhaust(b.Pool(other), message)
				exhaust(b.Pool(other), Large)
			}
		}
		large, small := b.Pool(use).Lease(), b.Pool(use).Lease()
		if !large.Try(message) || !small.Try(Large) {
			t.Errorf("%s is starved", shares[use].name)
		}
		if b.held() > RuntimeLimit(b.Limit())-base {
			t.Errorf("the pools hold %d MiB", b.held()>>20)
		}
	}
}

func TestSmallBuffersWaitNeitherForLargeNorForSpareOnes(t *testing.T) {
	t.Parallel()
	b := newBudget()
	p := b.Pool(Incoming)
	for new(p.Lease()).TryOptional(Large) {
		continue
	}
	exhaust(p, message)
	exhaust(b.Pool(Outgoing), Large)
	large, small := p.Lease(), p.Lease()
	if queue(&large, message) || !small.Try(Large) {
		t.Error("a large buffer got in, or a small one did not")
	}
}

func TestASpareBufferThatShrinksLeavesTheReserveAlone(t *testing.T) {
	t.Parallel()
	b := newBudget()
	ahead, large := b.Pool(GatewayIn).Lease(), b.Pool(GatewayIn).Lease()
	if !ahead.TryOptional(message) {
		t.Fatal("an empty budget has nothing to spare")
	}
	ahead.Set(message / 2)
	new(b.Pool(Outgoing).Lease()).Set(int(b.Shared()))
	if !large.Try(message) {
		t.Error("a message waits for what was read ahead of it")
	}
}

func TestStalledReadersTakeNothingFromFollowers(t *testing.T) {
	t.Parallel()
	b := newBudget()
	alone := len(exhaust(newBudget().Pool(FollowerEntries), message))
	exhaust(b.Pool(GatewayOut), message)
	exhaust(b.Pool(Outgoing), message)
	if got := len(exhaust(b.Pool(FollowerEntries), message)); got != alone || got < 2 {
		t.Errorf("followers have room for %d messages, and for %d on their own", got, alone)
	}
}

func TestALeaseKeepsItsPlaceInTheQueue(t *testing.T) {
	t.Parallel()
	p := newBudget().Pool(Jobs)
	held := exhaust(p, message)
	first, second, late := p.Lease(), p.Lease(), p.Lease()
	if queue(&first, message) || queue(&second, message) || queue(&first, message) || late.Try(Large+1) {
		t.Fatal("a lease got into a full pool, or past the line")
	}
	held[0].Release()
	if !queue(&first, message) || queue(&second, message) {
		t.Fatal("the memory did not go to the first in line")
	}
	second.Release()
	if _, large := p.Waiting(); large != 0 {
		t.Errorf("%d still wait", large)
	}
}

func TestAWaitEndsWithRoomOrAFailedStep(t *testing.T) {
	t.Parallel()
	p := newBudget().Pool(Storing)
	held := exhaust(p, message)
	l, gone := p.Lease(), errors.New("the peer has gone")
	if err := l.WaitInSteps(t.Context(), message, time.Millisecond, func() error { return gone }); !errors.Is(err, gone) {
		t.Fatalf("got %v", err)
	}
	if err := l.WaitInSteps(t.Context(), message, time.Millisecond, func() error { held[0].Release(); return nil }); err != nil {
		t.Fatal(err)
	}
}

func TestASharedBufferCountsOnceUntilItsLastHolderIsDone(t *testing.T) {
	t.Parallel()
	b, buffer := newBudget(), make([]byte, 1<<20)
	first, second := b.Pool(Outgoing).Pin(buffer[:10]), b.Pool(Outgoing).Pin(buffer[500:])
	first()
	if b.held() != 1<<20 {
		t.Errorf("it counts %d bytes", b.held())
	}
	second()
	if b.held() != 0 {
		t.Errorf("%d bytes are left", b.held())
	}
}

func TestAWindowShrinksWhileMemoryIsShort(t *testing.T) {
	t.Parallel()
	b := newBudget()
	w := b.Pool(GatewaySubscribe).ReadLimiter()
	w.Add(1000)
	roomy := w.HasRoom()
	hoard := b.Pool(GatewayOut).Lease()
	hoard.Set(int(b.Shared()))
	if !roomy || w.HasRoom() {
		t.Error("the limiter does not follow the budget")
	}
	hoard.Release()
	w.Add(message)
	if w.HasRoom() {
		t.Error("there is room behind a large message")
	}
	w.Close()
	w.Done(1000)
	if err := w.Wait(t.Context()); err != nil || b.held() != 0 {
		t.Errorf("closed, it holds %d bytes: %v", b.held(), err)
	}
}

func TestNothingIsLostAndNobodyWaitsForNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		b := NewBudget(Least(message), message)
		leases := make([]Lease, 12)
		for i := range leases {
			leases[i] = b.Pool(Incoming + Step(i%2)).Lease()
		}
		pick := func(t *rapid.T) *Lease { return &leases[rapid.IntRange(0, len(leases)-1).Draw(t, "lease")] }
		size := rapid.SampledFrom([]int{1, Large, Large + 1, message, 4 * message})
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { queue(pick(t), size.Draw(t, "size")) },
			"try":  func(t *rapid.T) { pick(t).Try(size.Draw(t, "size")) },
			"spare": func(t *rapid.T) {
				l := pick(t)
				l.Release()
				l.TryOptional(size.Draw(t, "size"))
			},
			"set":     func(t *rapid.T) { pick(t).Set(size.Draw(t, "size")) },
			"release": func(t *rapid.T) { pick(t).Release() },
			"close":   func(t *rapid.T) { pick(t).Close() },
			"": func(t *rapid.T) {
				var sum int64
				for i := range leases {
					l := &leases[i]
					sum += l.size
					if l.queued != nil && l.queued.Prev() == nil && l.pool.fits(l, l.wanted) {
						t.Fatalf("lease %d is first in line, and fits", i)
					}
				}
				if sum != b.held() {
					t.Fatalf("the leases hold %d bytes, and the budget counts %d", sum, b.held())
				}
			},
		})
	})
}

func TestMemoryIsNeededByThoseWhomItWouldHelpTowardAReader(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		full []Step // The last of them gets a waiting lease.
		want int
	}{
		"the same step":                     {[]Step{GatewaySubscribe}, 1},
		"an earlier step":                   {[]Step{GatewayOut, GatewaySubscribe, Outgoing}, 1},
		"an earlier step, at its own limit": {[]Step{Jobs}, 0},
		"a later step":                      {[]Step{Outgoing, GatewayOut}, 0},
		"a publisher":                       {[]Step{Outgoing, Incoming}, 0},
	} {
		b := newBudget()
		for _, step := range c.full {
			exhaust(b.Pool(step), message)
		}
		if queue(new(b.Pool(c.full[len(c.full)-1]).Lease()), message) {
			t.Fatalf("%s: a full pool gave more", name)
		}
		if _, large := b.Pool(GatewaySubscribe).Needed(); large != c.want {
			t.Errorf("%s: %d leases need the memory, want %d", name, large, c.want)
		}
	}
}
