package client

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/protocol/wire"
)

func reserveAll(s *slots) (shares []slotShare) {
	for c, ok := s.reserve(); ok; c, ok = s.reserve() {
		shares = append(shares, c)
	}
	return shares
}

func TestFreeSlotsAreSharedAmongOffers(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		free   int
		offers []int64
		want   []slotShare
	}{
		"evenly":                           {10, []int64{99, 99, 99}, []slotShare{{0, 4}, {1, 3}, {2, 3}}},
		"no more than offered":             {10, []int64{1, 99}, []slotShare{{0, 1}, {1, 9}}},
		"the oldest first":                 {2, []int64{9, 9, 9}, []slotShare{{0, 1}, {1, 1}}},
		"at least one":                     {5, []int64{0}, []slotShare{{0, 1}}},
		"no more than the protocol allows": {1 << 20, []int64{1 << 40}, []slotShare{{0, wire.MaxTake}}},
	} {
		s := slots{free: test.free}
		for epoch, jobs := range test.offers {
			s.offer(int64(epoch), jobs)
		}
		if got := reserveAll(&s); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestOneSlotGoesRoundTheExchanges(t *testing.T) {
	t.Parallel()
	s := slots{free: 1}
	for epoch := range int64(4) {
		s.offer(epoch, 99)
	}
	for turn := range int64(12) {
		epoch := turn % 4
		if got := reserveAll(&s); !slices.Equal(got, []slotShare{{epoch, 1}}) {
			t.Fatalf("turn %d went to %v", turn, got)
		}
		if s.fill(epoch, 2) || s.fill(epoch+1, 1) || !s.fill(epoch, 1) || !s.release(epoch) {
			t.Fatalf("turn %d: only the one job that was asked for should fit", turn)
		}
		s.offer(epoch, 99)
		s.finish(true)
	}
}

func TestNoSlotIsEverLostOrMade(t *testing.T) {
	t.Parallel()
	const total = 7
	s, random := slots{free: total}, rand.New(rand.NewPCG(1, 2))
	for step := range 10_000 {
		switch epoch := random.Int64N(3); random.IntN(6) {
		case 0:
			s.offer(epoch, random.Int64N(10))
		case 1:
			s.reserve()
		case 2:
			s.fill(epoch, 1+random.IntN(3))
		case 3:
			s.release(epoch)
		case 4:
			s.disconnect(epoch)
		case 5:
			if s.busy > 0 {
				s.finish(true)
			}
		}
		sum := s.free + s.busy
		for _, c := range s.reserved {
			sum += c.count
		}
		if sum != total || s.free < 0 || s.idle() && s.free != total {
			t.Fatalf("after step %d: %+v", step, s)
		}
	}
}

func TestNoMoreSlotsAreReservedThanJobsAreLeft(t *testing.T) {
	t.Parallel()
	s := slots{free: 10, maxJobs: 3}
	expect := func(want ...slotShare) {
		t.Helper()
		s.offer(0, 99)
		s.offer(1, 99)
		if got := reserveAll(&s); !slices.Equal(got, want) || s.isDone() {
			t.Fatalf("got %v, want %v: %+v", got, want, s)
		}
	}
	expect(slotShare{0, 2}, slotShare{1, 1})
	s.fill(0, 2)
	s.release(0)
	s.finish(true)
	expect()
	s.disconnect(1)
	expect(slotShare{0, 1})
	s.finish(false)
	expect(slotShare{1, 1})
	for epoch := range int64(2) {
		s.fill(epoch, 1)
		s.release(epoch)
		s.finish(true)
	}
	if !s.isDone() || s.available() != 0 {
		t.Errorf("after three jobs: %+v", s)
	}
}
