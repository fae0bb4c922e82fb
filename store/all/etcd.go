package all

import _ "github.com/dlock/dlock/store/etcd" // etcd://
