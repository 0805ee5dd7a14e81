from devtools.proxy import Proxy

__all__ = ["Proxy"]
