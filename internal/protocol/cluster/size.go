package cluster

// MaxSize bounds a State's [State.Size], so that it fits a reply, a backup and a snapshot whole.
const MaxSize = 48 << 20

// Size estimates the bytes that s takes when it is encoded, with room for its parts to gain ports and replicas. It
// must be fast, because it is called before each change that adds to s.
func (s *State) Size() int {
	const perQueue, perExchange, perItem = 1 << 10, 1 << 10, 64
	size := len(s.Tombstones) * perItem
	for _, u := range s.Users {
		for _, patterns := range [][]string{u.Rights.Publish, u.Rights.Subscribe, u.Rights.Observe, u.Rights.Admin} {
			size += perItem + textSize(patterns)
		}
	}
	for _, q := range s.Queues {
		size += perQueue + len(q.Exchanges)*perExchange + (len(q.Blocks)+len(q.Ends))*perItem
		for _, g := range q.Groups {
			size += 8*perItem + textSize(g.Prefixes) + len(g.Starts)*perItem
		}
		for _, v := range q.Values {
			size += perItem + len(v.Name) + len(v.Value)
		}
	}
	return size
}

func textSize(texts []string) (size int) {
	const perText = 10
	for _, text := range texts {
		size += perText + len(text)
	}
	return size
}
