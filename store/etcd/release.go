package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// mended names the first releases for which revokesWhenDeposed is false.
const mended = "3.4.31 and 3.5.13"

// revokesWhenDeposed reports whether a release has etcd's bug 15247.
func revokesWhenDeposed(version string) bool {
	var minor, patch int
	_, err := fmt.Sscanf(version, "3.%d.%d", &minor, &patch)
	return err == nil && (minor < 4 || (minor == 4 && patch < 31) || (minor == 5 && patch < 13))
}

// flawedRelease returns the release of the member that answers, if it revokes
// when deposed and has others that could depose it.
func (c *cluster) flawedRelease(ctx context.Context) (string, error) {
	return hedge(ctx, c, func(ctx context.Context) (string, error) {
		// The client's own Status would dial again, and log in again.
		status, err := pb.NewMaintenanceClient(c.client.ActiveConnection()).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(true))
		if err = clientv3.ContextError(ctx, err); errors.Is(err, rpctypes.ErrPermissionDenied) {
			return "", nil // Only releases that have the fix keep their status from a user.
		}
		if err != nil || !revokesWhenDeposed(status.Version) {
			return "", err
		}
		if voters, err := c.countVoters(ctx); err != nil || voters == 1 {
			return "", err
		}
		return status.Version, nil
	})
}

func (c *cluster) countVoters(ctx context.Context) (int, error) {
	list, err := c.client.MemberList(ctx)
	if err != nil {
		return 0, err
	}
	return len(slices.DeleteFunc(list.Members, func(m *pb.Member) bool { return m.IsLearner })), nil
}
