package faults

import (
	"math/rand/v2"
	"time"
)

// victim is the host that a fault is aimed at, by its part in a move.
type victim string

const (
	sourceLeader victim = "source"
	targetLeader victim = "target"
	monitorHost  victim = "Monitor"
	gcmLeader    victim = "GCM"
)

// plannedMove is a split or a merge, with the fault that strikes it.
type plannedMove struct {
	// The fault's first host is the victim's. Its kind is empty for a move that is left alone.
	fault
	victim victim
	// moment says how far into the move the fault strikes, from 0 to 1.
	moment float64
	// exchanges is how many have keys afterwards.
	exchanges int
}

const mostKeyedExchanges = 4

// planMoves keeps a queue between one and four Exchanges. For 15 moves in 40, it heads for one or two, so that
// retention empties the sealed ones.
func planMoves(seed uint64, count int, simulated bool) []plannedMove {
	random := rand.New(rand.NewPCG(seed, movesStream))
	kinds := []faultKind{killOne, killOne, killOne, killTwo, freeze, freeze, isolate, split, cutOutgoing, cutIncoming, restart, ""}
	if simulated {
		kinds = append(kinds, cutPower, cutPower, cutPower, cutPower, delay)
	}
	victims := []victim{sourceLeader, sourceLeader, sourceLeader, targetLeader, targetLeader, targetLeader, monitorHost, gcmLeader}
	var moves []plannedMove
	exchanges := 1
	for i := range count {
		most := mostKeyedExchanges
		if i%40 >= 25 {
			most = 2
		}
		if exchanges == 1 || exchanges < most && random.IntN(5) < 3 {
			exchanges++
		} else {
			exchanges--
		}
		if i%len(kinds) == 0 {
			random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		// Half of the faults are over before an election, so that the same leaders take up the move again.
		hold := drawTime(random, 0, 300*time.Millisecond)
		if random.IntN(2) == 0 {
			hold = drawTime(random, time.Second, 2500*time.Millisecond)
		}
		f := fault{kind: kinds[i%len(kinds)], order: random.Perm(HostCount), hold: hold, choice: random.Int(), calm: random.IntN(2) == 0}
		moves = append(moves, plannedMove{f, victims[random.IntN(len(victims))], random.Float64(), exchanges})
	}
	return moves
}
