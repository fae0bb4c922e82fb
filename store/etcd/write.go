package etcd

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	maxMerged = maxOps / 2
	lanes     = 2
)

// A change is a transaction on the keys of one name, or on one key.
type change struct {
	scope string
	txn   clientv3.Op
}

type outcome struct {
	response *pb.TxnResponse
	err      error
}

// A sender runs one transaction.
type sender func(context.Context, clientv3.Op) (*pb.TxnResponse, error)

// write runs a transaction on the keys in dir, merged with those of other callers.
func (c *cluster) write(ctx context.Context, dir string, conditions []clientv3.Cmp, then []clientv3.Op, otherwise ...clientv3.Op) (*pb.TxnResponse, error) {
	out, err := c.writes.Do(ctx, change{dir, clientv3.OpTxn(conditions, then, otherwise)})
	if err != nil {
		return nil, err
	}
	return out.response, explain(out.err, c.prefix)
}

// rewrite runs op if e's key is unchanged, and otherwise reads the key. Renewals
// depend on it, so it goes round a silent member, and may find its own work done.
func (c *cluster) rewrite(ctx context.Context, e *entry, op clientv3.Op) (*pb.TxnResponse, error) {
	txn := clientv3.OpTxn(e.unchanged(), []clientv3.Op{op}, []clientv3.Op{clientv3.OpGet(e.key)})
	out, err := c.rewrites.Do(ctx, change{e.key, txn})
	if err != nil {
		return nil, err
	}
	return out.response, out.err
}

// merge never puts two changes of one scope in a transaction. Their keys would
// share a revision, and the conditions of neither would see the other.
func (send sender) merge(ctx context.Context, changes []change) ([]outcome, error) {
	var groups [][]int
	seen := make(map[string]int, len(changes))
	for i, change := range changes {
		n := seen[change.scope]
		if seen[change.scope]++; n == len(groups) {
			groups = append(groups, nil)
		}
		groups[n] = append(groups[n], i)
	}

	outcomes := make([]outcome, len(changes))
	var others sync.WaitGroup
	for _, group := range groups[1:] {
		others.Go(func() { send.commit(ctx, changes, outcomes, group) })
	}
	send.commit(ctx, changes, outcomes, groups[0])
	others.Wait()
	return outcomes, nil
}

// commit runs the changes with these indexes as one transaction.
func (send sender) commit(ctx context.Context, changes []change, outcomes []outcome, group []int) {
	txn := changes[group[0]].txn
	if len(group) > 1 {
		nested := make([]clientv3.Op, len(group))
		for n, i := range group {
			nested[n] = changes[i].txn
		}
		txn = clientv3.OpTxn(nil, nested, nil)
	}
	response, err := send(ctx, txn)

	for n, i := range group {
		switch {
		case len(group) > 1 && rejected(err): // One bad change must not fail the rest.
			send.commit(ctx, changes, outcomes, []int{i})
		case len(group) > 1 && err == nil:
			outcomes[i].response = response.Responses[n].GetResponseTxn()
			outcomes[i].response.Header = response.Header
		default:
			outcomes[i] = outcome{response, err}
		}
	}
}
