package main

import (
	"math/rand/v2"
	"time"
)

type faultKind string

const (
	kill      faultKind = "kill"
	killTwo   faultKind = "kill two"
	killAll   faultKind = "kill all"
	freeze    faultKind = "freeze"
	isolate   faultKind = "isolate"
	split     faultKind = "split in halves"
	mute      faultKind = "mute"
	deafen    faultKind = "deafen"
	depose    faultKind = "isolate and kill the leader"
	flip      faultKind = "flip a bit"
	wipe      faultKind = "wipe"
	scale     faultKind = "scale"
	replicate faultKind = "change replicas"
	drain     faultKind = "drain"
)

type fault struct {
	kind faultKind
	// order is a permutation of the hosts. Most faults strike the first.
	order []int
	hold  time.Duration
	// choice settles what depends on the state of the cluster, such as which bit to flip.
	choice int
}

// planFaults deals from a shuffled deck, so that even a short run has a wide mix.
func planFaults(seed uint64, count int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	deck := []faultKind{
		kill, kill, kill, killTwo, killAll, freeze, freeze, isolate, split, mute, deafen, depose,
		flip, flip, wipe, scale, scale, scale, replicate, drain,
	}
	var faults []fault
	for i := range count {
		if i%len(deck) == 0 {
			random.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		hold := time.Duration(1000+min(random.IntN(2000), random.IntN(2000))) * time.Millisecond
		faults = append(faults, fault{deck[i%len(deck)], random.Perm(hostCount), hold, random.Int()})
	}
	return faults
}
