"""A loss that the package does not know."""

from svm_cvx.core.losses import ConvexLoss, Logistic

LOGISTIC = Logistic()


class Halved(ConvexLoss):
    """Half the logistic loss, which at twice the cost is the same problem."""

    name = "halved"
    dual_limit = 0.5

    def value(self, margins):
        return LOGISTIC.value(margins) / 2

    def derivative(self, margins):
        return LOGISTIC.derivative(margins) / 2

    def second_derivative(self, margins):
        return LOGISTIC.second_derivative(margins) / 2

    def dual(self, u):
        return LOGISTIC.dual(2 * u) / 2

    def expression(self, margins):
        return LOGISTIC.expression(margins) / 2

    def dual_expression(self, u):
        return LOGISTIC.dual_expression(2 * u) / 2
