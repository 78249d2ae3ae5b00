package faults

import (
	"math/rand/v2"
	"slices"
	"time"
)

type faultKind string

const (
	kill          faultKind = "kill"
	killOne       faultKind = "kill one"
	killTwo       faultKind = "kill two"
	killAll       faultKind = "kill all"
	freeze        faultKind = "freeze"
	isolate       faultKind = "isolate"
	split         faultKind = "split in halves"
	cutOutgoing   faultKind = "mute"
	cutIncoming   faultKind = "deafen"
	killLeader    faultKind = "isolate and kill the leader"
	flip          faultKind = "flip a bit"
	wipeDisk      faultKind = "wipe"
	scale         faultKind = "scale"
	replicate     faultKind = "change replicas"
	drain         faultKind = "drain"
	restart       faultKind = "restart gracefully"
	restartLeader faultKind = "restart the leader gracefully"

	damageLeader     faultKind = "damage a leader's old segment, and replay"
	damageFollower   faultKind = "damage a follower's old segment"
	damageAndRestart faultKind = "damage a follower's old segment, and restart it"
	damageAndWipe    faultKind = "damage a leader's old segment, and wipe another host"
	fillOne          faultKind = "fill a disk"
	fillSeveral      faultKind = "fill several disks"

	cutPower     faultKind = "cut the power"
	delay        faultKind = "delay the network"
	stepClock    faultKind = "step the wall clock"
	setClockBack faultKind = "set wall clocks an hour back"
	leapClock    faultKind = "set wall clocks a month ahead, and back"
	longOutage   faultKind = "keep a host down, and all clients idle, for long"
)

// diskFaults come in turn, so that two runs of ten faults with seeds in a row meet them all.
var diskFaults = []faultKind{damageLeader, fillOne, damageAndWipe, damageAndRestart, fillSeveral, damageFollower}

// plannedFaults are what an operator does on purpose, or what no job should notice.
var plannedFaults = []faultKind{restart, restartLeader, scale, replicate, drain, stepClock, setClockBack}

type fault struct {
	kind faultKind
	// order is a permutation of the hosts. Most faults strike the first.
	order []int
	hold  time.Duration
	// rest follows the fault. A simulated host starts in no time, so without it few messages would flow.
	rest time.Duration
	// choice decides what depends on the state of the cluster, such as which bit to flip.
	choice int
	// calm makes a planned fault wait until earlier ones have no more effect. It then is no cause to repeat or kill a job.
	calm bool
}

// planFaults goes through a shuffled list of kinds, so that even a short run has a wide mix. Every fourth
// fault is one of diskFaults.
func planFaults(seed uint64, count int, simulated bool) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	kinds := []faultKind{
		kill, kill, kill, killTwo, killAll, freeze, freeze, isolate, split, cutOutgoing, cutIncoming, killLeader,
		flip, flip, wipeDisk, scale, scale, scale, replicate, drain, restart, restartLeader,
	}
	if simulated {
		kinds = append(kinds, cutPower, cutPower, cutPower, cutPower, delay, delay, stepClock, setClockBack, leapClock, longOutage)
	}
	var faults []fault
	next, turn := 0, 3*int(seed%2)
	for i := range count {
		if next%len(kinds) == 0 {
			random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		kind := kinds[next%len(kinds)]
		if i%4 == 1 {
			kind = diskFaults[turn%len(diskFaults)]
			turn++
		} else {
			next++
		}
		hold := time.Duration(1000+min(random.IntN(2000), random.IntN(2000))) * time.Millisecond
		f := fault{kind: kind, order: random.Perm(HostCount), hold: hold, choice: random.Int()}
		f.calm = slices.Contains(plannedFaults, kind) && random.IntN(3) > 0
		if simulated {
			f.rest = time.Duration(max(random.IntN(4000)-1500, 0)) * time.Millisecond
		}
		faults = append(faults, f)
	}
	return faults
}
