package client

import (
	"testing"
	"time"
)

func TestTheWindowAveragesAndForgets(t *testing.T) {
	t.Parallel()
	var w movingWindow
	expect := func(at time.Duration, want Flow) {
		t.Helper()
		if got := w.flow(at); got != want {
			t.Errorf("at %v the flow is %+v, want %+v", at, got, want)
		}
	}
	expect(0, Flow{CompressionRatio: 1})
	w.add(0, batchCounts{writes: 2, writeWait: 6, confirms: 1, confirmWait: 8, messages: 10, bytes: 100, raw: 90, compressed: 10})
	w.add(time.Second, batchCounts{writes: 1, writeWait: 9, confirms: 1, confirmWait: 2, messages: 30, bytes: 300, raw: 10, compressed: 10})
	expect(2*time.Second, Flow{20, 200, 5, 5, 5})
	expect(5*time.Second, Flow{8, 80, 5, 5, 5})
	expect(6*time.Second, Flow{6, 60, 9, 2, 1})
	w.add(6*time.Second, batchCounts{messages: 25, bytes: 250}) // takes the place of second 0
	expect(6500*time.Millisecond, Flow{10, 100, 9, 2, 1})
	expect(time.Hour, Flow{CompressionRatio: 1})
}

func TestTheMeterTimesMovesAndBoundsItsExchanges(t *testing.T) {
	t.Parallel()
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	m, moves := sendMeter{opened: at(0)}, moveMeter{}
	connected := func(second, id int) {
		m.connected(id, 1)
		moves.connected(at(second), int64(id))
	}
	connected(0, 1)
	moves.pause(at(1))
	connected(2, 1) // a reconnect is no move
	m.add(at(2), 1, batchCounts{messages: 50})
	moves.pause(at(3))
	moves.pause(at(4))
	connected(5, 2)
	m.add(at(5), 2, batchCounts{messages: 5})
	s := m.stats(at(5))
	if moves.count != 1 || moves.lastPause != 2*time.Second || s.MessagesPerSecond != 11 ||
		s.PerExchange[1].MessagesPerSecond != 10 || s.PerExchange[2].MessagesPerSecond != 1 {
		t.Errorf("after one move: %+v, %+v", s, moves)
	}
	for id := 3; id <= meteredExchanges+1; id++ {
		connected(6, id)
	}
	all := m.stats(at(6)).PerExchange
	if _, kept := all[1]; kept || len(all) != meteredExchanges {
		t.Errorf("want the last %d Exchanges, got %+v", meteredExchanges, all)
	}
}
